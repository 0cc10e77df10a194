import numpy as np
import pytest

import fuzzer
from corpus.store import Store
from mutators import built_in_mutators
from mutators.device import HOST
from mutators.domain import Domain, InputDomain
from mutators.draws import Draws

LAST = InputDomain("x", (20, 24, 3), "float32", 0, 1, image="channels last")
FIRST = InputDomain("x", (3, 20, 24), "float32", 0, 1, image="channels first")
PICTURES = np.random.default_rng(0).random((32, 20, 24, 3), dtype="f")
NAMES = ["brightness", "contrast", "gamma", "blur", "rotate", "shift", "scale", "shear", "flip"]


def mutate(name, pictures=PICTURES, space=LAST, device=HOST):
    mutator = built_in_mutators(Domain([space]))[name]
    return device.fetch(mutator({"x": device.put(pictures.copy())}, Draws(0, 0, device))["x"])


@pytest.mark.parametrize("name", NAMES)
def test_layouts_and_devices_agree(name, device):
    first = mutate(name, np.moveaxis(PICTURES, 3, 1), FIRST, device)
    np.testing.assert_allclose(np.moveaxis(first, 1, 3), mutate(name), atol=1e-5)
    assert (mutate(name) != PICTURES).mean() > 0.3


def test_flips_and_shifts_are_what_they_say():
    for picture, flipped, shifted in zip(PICTURES, mutate("flip"), mutate("shift"), strict=True):
        assert any((flipped == np.flip(picture, axis)).all() for axis in (0, 1))
        rolls = (np.roll(picture, (y, x), (0, 1)) for y in range(-2, 3) for x in range(-2, 3))
        assert any((shifted == rolled)[2:-2, 2:-2].all() for rolled in rolls)


def test_rotation_stays_within_its_limit():
    dot = np.zeros((32, 20, 24, 3), "f")
    dot[:, 9:11, 20:22] = 1
    centres = np.array(
        [np.argwhere(picture[..., 0]).mean(axis=0) for picture in mutate("rotate", dot)]
    )
    angles = np.degrees(np.arctan2(centres[:, 0] - 9.5, centres[:, 1] - 11.5))
    assert 10 < np.abs(angles).max() < 18


def test_geometric_changes_never_pile_up():
    options = {"mutators": ["shift", "rotate"], "threshold": 0, "executions": 2000}
    summary = fuzzer.run(lambda x: x.reshape(len(x), -1), seeds=PICTURES[:2], **options)
    with Store(summary.directory) as store:
        parents = np.concatenate([batch.parents for batch in store.entries()])
    assert len(parents) > 100 and parents.max() < 2
