import numpy as np
import pytest

from fuzzer.graph.matrices import Degenerate, Indefinite, Singular

REGIONS = [Singular(), Singular(is_signed=True), Indefinite(), Degenerate(), Degenerate(True)]


@pytest.mark.parametrize("region", REGIONS, ids=repr)
def test_slopes_follow_the_margins(region):
    matrices, steps = np.random.default_rng(0).normal(size=(2, 5, 4, 4))
    if region.is_symmetric:
        matrices, steps = matrices + matrices.mT, steps + steps.mT
    rises = (region.margins(matrices + 1e-7 * steps) - region.margins(matrices)) / 1e-7
    slopes = (region.slopes(matrices, np.ones(5)) * steps).sum(axis=(1, 2))
    np.testing.assert_allclose(slopes / (1 + np.linalg.norm(matrices, 2, (1, 2))), rises, 1e-3)


@pytest.mark.parametrize(
    ("region", "inside"),
    list(zip(REGIONS, [(2, 0), (2, -1), (2, -1), (2, -2), (2, 2)], strict=True)),
)
def test_margins_part_valid_matrices_from_invalid(region, inside):
    valid, invalid, lost = region.margins(
        np.stack([np.diag(d) for d in [(2, 1), inside, (np.nan, 1)]])
    )
    assert valid > 0 >= invalid and np.isnan(lost)
