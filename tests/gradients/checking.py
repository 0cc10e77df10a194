"""Hold a program to its real runtime: its values, and the finite differences of those."""

from pathlib import Path

import numpy as np
import onnx

from fuzzer.gradients.tape import Traced, plain
from fuzzer.targets import Options
from fuzzer.targets.opening import open_target

_DIRECTIONS = 5


def opened(model, name="model.onnx"):
    onnx.save(model, name)
    return open_target(Path(name), Options(threads=1))


def float_results(target, batch):
    names = tuple(target.describe(batch).outputs.values())
    found = target.run(batch, names, True)
    return {name: values for name, values in found.items() if values.dtype.kind == "f"}


def check_values(target, batch, tolerance=2e-4):
    """The rules compute what the runtime does, to a share of the largest value."""
    expected, tensors = float_results(target, batch), target.describe(batch).inputs
    given = {tensors[n]: Traced(v) if v.dtype.kind == "f" else v for n, v in batch.items()}
    with np.errstate(all="ignore"):
        found = target.program.run(given, tuple(expected))
    for result, wanted in zip(map(plain, found), expected.values(), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        room = tolerance * abs(wanted).max(initial=1e-2, where=np.isfinite(wanted))
        np.testing.assert_allclose(result, wanted, rtol=0, atol=room)


def check_slopes(target, batch, step=5e-4, tolerance=0.03):
    """In most directions, the gradient foretells the runtime's change. The rest may meet a kink."""
    generator = np.random.default_rng(0)
    weights = {n: generator.normal(size=v.shape) for n, v in float_results(target, batch).items()}
    gradients = target.pullback(batch, weights)
    assert gradients.keys() == {name for name, v in batch.items() if v.dtype.kind == "f"}

    def loss(name, move):
        found = float_results(target, batch | {name: np.asarray(batch[name] + move)})
        return sum((found[each] * weights[each]).sum() for each in weights)

    for name, gradient in gradients.items():
        assert (gradient.shape, gradient.dtype) == (batch[name].shape, batch[name].dtype)
        moves = step * generator.normal(size=(_DIRECTIONS, *gradient.shape))
        errors = [
            abs((loss(name, move) - loss(name, -move)) / 2 - (gradient * move).sum())
            for move in moves.astype(gradient.dtype)
        ]
        assert np.median(errors) <= tolerance * step * (np.linalg.norm(gradient) + 1e-2), name
