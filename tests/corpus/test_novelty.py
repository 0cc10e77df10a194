import numpy as np
import pytest

from corpus.novelty import INDEXES, ExactIndex, distinct
from corpus.threshold import Threshold

GENERATOR = np.random.default_rng(0)
ENTRIES = (GENERATOR.normal(size=(5000, 8)) + 1000).astype("f")
QUERIES = (GENERATOR.normal(size=(300, 8)) + 1000).astype("f")
TRUE_GAPS = np.linalg.norm(QUERIES[:, None] - ENTRIES, axis=2).min(axis=1)


def filled(index):
    for batch in np.array_split(ENTRIES, 47):
        index.add(batch)
    return index


@pytest.mark.parametrize("name", INDEXES)
def test_approximate_indexes_agree_with_brute_force_and_with_themselves(name):
    if name == "flann":
        pytest.importorskip("pyflann_ibeis")
    threshold = np.median(TRUE_GAPS)
    gaps = filled(INDEXES[name](8)).gaps(QUERIES, threshold)
    assert (gaps >= TRUE_GAPS - 1e-4).all()
    assert ((gaps > threshold) == (threshold < TRUE_GAPS)).mean() > 0.97
    assert (gaps == filled(INDEXES[name](8)).gaps(QUERIES, threshold)).all()


def test_the_exact_index_is_exact_on_every_device(device, monkeypatch):
    monkeypatch.setattr("corpus.novelty._QUERIES", 150)
    gaps = filled(ExactIndex(8, device.put, compiled=device.compiled)).gaps(device.put(QUERIES), 0)
    np.testing.assert_allclose(device.fetch(gaps), TRUE_GAPS, atol=1e-3)


def test_distinct_keeps_the_first_of_each_cluster():
    vectors = np.float32([[0, 0], [5, 5], [0.5, 0], [5, 5], [9, 9]])
    assert distinct(vectors, 1).tolist() == [True, True, False, False, True]


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_threshold_finds_the_wanted_admission_rate_at_any_scale(scale):
    threshold, admitted = Threshold(0, calibrates=True), []
    for _ in range(300):
        gaps = np.sort(GENERATOR.exponential(scale, 1000))[::-1]
        gaps = gaps[gaps > threshold.value][: threshold.quota(1000, 1000)]
        threshold.update(gaps, 1000, 1000)
        admitted.append(len(gaps))
    assert np.mean(admitted[100:]) == pytest.approx(4, rel=0.2)
