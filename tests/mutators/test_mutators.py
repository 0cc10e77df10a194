from dataclasses import replace

import numpy as np
import pytest

from mutators import built_in_mutators
from mutators.device import HOST, JaxDevice
from mutators.domain import Domain, InputDomain
from mutators.draws import Draws
from mutators.recording import Recorded

DOMAIN = Domain([InputDomain("x", (6, 5), "float32", -2, 3)])
PICTURES = Domain([replace(DOMAIN["x"], image="channels last")])
PARENTS = np.random.default_rng(0).uniform(0.1, 0.9, (64, 6, 5)).astype("f")


def mutate(name, device=HOST, step=0):
    children = built_in_mutators(DOMAIN)[name](
        {"x": device.put(PARENTS.copy())}, Draws(1, step, device)
    )
    return device.fetch(children["x"])


@pytest.mark.parametrize("name", built_in_mutators(DOMAIN))
def test_each_mutator_changes_most_rows_and_follows_its_step(name):
    children = mutate(name)
    assert children.shape == PARENTS.shape and np.isfinite(children).all()
    assert (children != PARENTS).any(axis=(1, 2)).mean() > 0.8
    assert (children == mutate(name)).all()
    assert (children != mutate(name, step=1)).any()


@pytest.mark.parametrize("name", built_in_mutators(DOMAIN))
def test_every_device_agrees_with_numpy(name, device):
    # Where one element is drawn twice, libraries differ in which write wins.
    assert np.isclose(mutate(name, device), mutate(name), atol=1e-5).mean() > 0.9


def test_special_values_are_exact():
    assert {-2, 0, 3} <= set(mutate("special-cells").ravel().tolist())
    assert {-2, 0, 3} <= set(mutate("special-block").ravel().tolist())
    rows = mutate("constant").reshape(64, -1)
    assert (np.ptp(rows, axis=1) == 0).sum() > 10
    assert all(len(set(row.ravel())) < 30 for row in mutate("copy-feature")[:5])


def test_splice_moves_elements_between_parents_but_not_between_places():
    assert (mutate("splice")[:, None] == PARENTS).any(axis=1).all()


def test_inputs_of_one_shape_can_be_made_equal():
    domain = Domain([InputDomain(name, (3,), "float32", 0, 1) for name in "ab"])
    parents = {"a": np.zeros((2, 3), "f"), "b": np.ones((2, 3), "f")}
    children = built_in_mutators(domain)["copy-input"](parents, Draws(0, 0))
    assert (children["a"] == children["b"]).all()


def test_banked_noise_is_standard_normal():
    noise = Draws(0, 0).normal(100_000)
    assert abs(noise.mean()) < 0.02 and abs(noise.std() - 1) < 0.02


@pytest.mark.parametrize("name", ["constant", "sparse", "splice", "rotate"])
def test_a_compiled_mutator_draws_as_numpy_does_on_its_first_call_and_on_later_ones(name):
    device = JaxDevice(pytest.importorskip("jax").devices("cpu")[0])
    mutator = built_in_mutators(PICTURES)[name]
    compiled = Recorded(mutator)
    for step in 0, 1, 0:
        children = compiled({"x": device.put(PARENTS)}, Draws(1, step, device))["x"]
        expected = mutator({"x": PARENTS.copy()}, Draws(1, step))["x"]
        assert np.isclose(children, expected, atol=1e-5).mean() > 0.9


def test_large_draws_are_spread_evenly_and_follow_their_step(device, monkeypatch):
    monkeypatch.setattr("mutators.device._HOST_NOISE", 0)

    def drawn(step):
        draws = Draws(2, step, device)
        return device.fetch_all([draws.integers(7, 10_000, 7), draws.normal(70_000)])

    integers, noise = drawn(0)
    np.testing.assert_allclose(np.bincount(integers.ravel()), [10_000] * 7, rtol=0.05)
    assert abs(noise.mean()) < 0.02 and abs(noise.std() - 1) < 0.02
    device.banks.clear()
    for first, again, later in zip((integers, noise), drawn(0), drawn(1), strict=True):
        assert (first == again).all() and (first != later).mean() > 0.8
