"""Each task's measure on other devices than the host, and its cotangents."""

import numpy as np
import pytest

from fuzzer.outputs.embedding import Embedding
from fuzzer.outputs.generation import Generated
from fuzzer.outputs.limits import FOR_TWINS
from fuzzer.outputs.padding import Padding
from fuzzer.outputs.segmentation import FIRST, LAST, MASK, Segments
from fuzzer.outputs.tokens import BestTokens, TokenOdds, Wording
from mutators.device import HOST, JaxDevice, TorchDevice

PADDING = Padding("ids", 0, (6, 300), (0,))
HEADS = {
    "embedding": lambda device: Embedding("y", device, 300, True, PADDING),
    "best tokens": lambda device: BestTokens("y", device, 300, False, PADDING, Wording()),
    "odds": lambda device: TokenOdds("y", device, 300, False, PADDING, Wording()),
    "generated": lambda device: Generated("ids", device, Wording(), False, "leads"),
    "classes first": lambda device: Segments("y", device, FIRST, 6, (300,), False),
    "classes last": lambda device: Segments("y", device, LAST, 300, (6,), False),
    "mask": lambda device: Segments("y", device, MASK, 2, (6, 300), False),
}


def tensors(noise):
    """Three rows, the same but for `noise`."""
    random = np.random.default_rng(0)
    y, leads = 3 * random.normal(size=(3, 6, 300)), random.uniform(0.3, 2, (3, 6))
    y, leads = (each + noise * random.normal(size=each.shape) for each in (y, leads))
    ids = np.int32([[4, 5, 6, 0, 0, 0], [7, 8, 9, 1, 2, 3], [0, 0, 3, 3, 4, 5]])
    return {"y": y.astype("f"), "leads": abs(leads).astype("f"), "ids": ids}


def measured(head, first, second, is_one_input=True):
    measures = head.measures(FOR_TWINS, is_one_input).values()
    return [each.gap(head.read(first), head.read(second), None) for each in measures]


@pytest.mark.parametrize("name", HEADS)
def test_a_step_against_either_cotangent_comes_closer_to_failing(name):
    head, both = HEADS[name](HOST), [tensors(0), tensors(0.05)]
    measure = next(iter(head.measures(FOR_TWINS, True).values()))
    slopes, before = measure.cotangents(*map(head.read, both), None), measured(head, *both)[0]
    gains = []
    for side, slope in enumerate(slopes):
        moved = list(both)
        for tensor, cotangent in head.cotangents(slope, both[side]).items():
            step = 0.01 * cotangent / max(abs(cotangent).max(), 1e-9)
            moved[side] = both[side] | {tensor: both[side][tensor] - step}
        gains.append(measured(head, *moved)[0].excess - before.excess)
    assert (np.min(gains, axis=0) >= 0).all() and (np.max(gains, axis=0) > 0).all()


def jax_device():
    import jax

    return JaxDevice(jax.devices()[0])


def torch_device():
    import torch

    return TorchDevice(torch.device("cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("make_device", [jax_device, torch_device])
@pytest.mark.parametrize("name", HEADS)
def test_every_device_measures_alike(name, make_device):
    first, second = tensors(0), tensors(1)
    second["ids"] = np.int32([[4, 9, 5, 6, 0, 0], [7, 8, 9, 1, 2, 3], [0, 0, 0, 3, 4, 5]])

    def everything(device, first, second):
        head = HEADS[name](device)
        gaps = [*measured(head, first, second), *measured(head, first, second, False)]
        measure = next(iter(head.measures(FOR_TWINS, True).values()))
        slope = measure.cotangents(head.read(first), head.read(second), None)[1]
        found = (part for gap in gaps for part in gap if part is not None)
        return [*found, *head.cotangents(slope, second).values()]

    device = make_device()
    found = device.compiled(everything, device)(*map(device.put_batch, (first, second)))
    for own, wanted in zip(found, everything(HOST, first, second), strict=True):
        np.testing.assert_allclose(device.fetch(own), wanted, rtol=1e-3, atol=1e-5)
