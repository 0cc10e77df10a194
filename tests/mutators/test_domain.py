import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mutators.device import HOST
from mutators.domain import Domain, InputDomain

ORDERS = {"inf": np.inf, "2": 2, "1": 1}


def project(space, children, seeds, device=HOST):
    put = device.put
    batch = Domain([space]).project({"x": put(children.copy())}, {"x": put(seeds)}, device)
    return device.fetch(batch["x"])


@given(
    dtype=st.sampled_from(["float16", "float32", "float64", "int32", "int64", "uint8"]),
    norm=st.sampled_from(list(ORDERS)),
    low=st.floats(0, 100),
    span=st.floats(3, 150),
    epsilon=st.floats(1, 50),
    seed=st.integers(0, 99),
)
def test_projection_is_inside_the_domain(dtype, norm, low, span, epsilon, seed):
    generator = np.random.default_rng(seed)
    space = InputDomain("x", (7,), dtype, low, low + span, epsilon=epsilon, norm=norm)
    seeds = generator.uniform(*space.bounds, (3, 7)).astype(dtype)
    projected = project(space, generator.normal(low, 2 * span, (30, 7)), seeds)
    assert projected.dtype == dtype
    exact = projected.astype(float)
    assert low <= exact.min() and exact.max() <= low + span
    moves = exact - np.repeat(seeds, 10, axis=0).astype(float)
    assert np.linalg.norm(moves, ORDERS[norm], axis=1).max() <= epsilon * (1 + 1e-7)


@pytest.mark.parametrize("norm", ORDERS)
def test_valid_points_stay_and_far_ones_reach_the_edge(norm, device):
    space = InputDomain("x", (4,), "float32", -5, 5, epsilon=1, norm=norm)
    children = np.float32([[0.1, 0, -0.2, 0], [3, 3, 3, 3]])
    projected = project(space, children, np.zeros((1, 4), "f"), device)
    assert (projected[0] == children[0]).all()
    assert np.linalg.norm(projected[1], ORDERS[norm]) == pytest.approx(1, rel=1e-4)


def test_frozen_inputs_come_from_the_seed(device):
    domain = Domain(
        [InputDomain("x", (2,), "float32", 0, 1), InputDomain("label", (), "int32", 0, 9, True)]
    )
    seeds = {"x": np.zeros((2, 2), "f"), "label": np.int32([3, 7])}
    children = {"x": np.ones((4, 2), "f"), "label": np.float32([1, 1, 1, 1])}
    on_device = ({name: device.put(v) for name, v in each.items()} for each in (children, seeds))
    assert device.fetch(domain.project(*on_device, device)["label"]).tolist() == [3, 3, 7, 7]


def test_large_integers_keep_every_digit():
    space = InputDomain("x", (1,), "int64", 0, 2**40)
    odd = np.array([[2**39 + 1]])
    assert project(space, odd, odd).item() == 2**39 + 1
