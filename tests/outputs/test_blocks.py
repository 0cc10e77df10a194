"""Wide outputs are compared a block of rows at a time."""

import numpy as np

from fuzzer.outputs.measures import Differences
from mutators.device import HOST


def test_a_row_gets_the_same_gap_in_a_large_batch_as_alone():
    generator = np.random.default_rng(0)
    first = generator.normal(size=(600, 256))
    second = first + generator.normal(size=first.shape) * np.geomspace(1e-4, 0.2, 600)[:, None]
    second[300, 5], noise = np.nan, generator.random(600)
    measure = Differences(HOST, np.full(256, 0.01), np.full(1, 0.01), noise_width=64)
    together = measure.gap(first, second, noise)
    assert 0 < (together.excess > 0).sum() < 600
    for row in (0, 255, 256, 300, 599):
        alone = measure.gap(first[[row]], second[[row]], noise[[row]])
        np.testing.assert_allclose([each[row] for each in together[:3]], np.ravel(alone[:3]), 1e-5)
