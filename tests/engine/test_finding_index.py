import numpy as np

from corpus.schema import Finding
from fuzzer.engine.finding_index import FindingIndex

ROW = {"x": np.zeros((1, 2))}


def finding(seed=0, cause="Log", change=1.0, executions=1, **details):
    return Finding("", seed, cause, executions, 0.0, None, "seed", change, details, {}, ROW)


def test_it_keeps_the_nearest_input_under_the_first_id_and_time():
    index = FindingIndex([], by_margin=False)
    first = index.record(None, finding(), ROW)
    assert index.record(None, finding(change=2.0), ROW) is None
    nearer = index.record(None, finding(change=0.5, executions=9), ROW)
    assert (nearer.id, nearer.executions, nearer.change) == (first.id, 1, 0.5)
    assert list(index.findings.values()) == [nearer]


def test_ranked_by_margin_it_keeps_the_worst_input():
    index = FindingIndex([], by_margin=True)
    index.record(None, finding(margin=0.1), ROW)
    assert index.record(None, finding(change=0.1, margin=0.05), ROW) is None
    assert index.record(None, finding(change=9.0, margin=0.2), ROW).margin == 0.2


def test_an_id_follows_from_the_seeds_content_and_the_cause():
    one, other = FindingIndex([], False), FindingIndex([], False)
    name = one.record(None, finding(seed=3), ROW).id
    assert other.record(None, finding(seed=7), ROW).id == name
    assert other.record(None, finding(seed=8), ROW).id == f"{name}-2"
    assert not other.record(None, finding(seed=7, cause="Exp"), ROW).id.startswith(name)


def test_a_suspect_that_does_not_replay_is_tried_ever_more_rarely_but_never_given_up():
    index = FindingIndex([], False)
    tried = [n for n in range(1, 200) if index.sight(0, 5, 1.0)]
    assert tried == [*range(1, 9), 16, 32, 64, 128]
    assert index.sight(1, 5, 1.0) and index.sight(0, 6, 1.0)


def test_a_known_failure_is_replayed_again_if_it_is_clearly_nearer_also_after_a_resume():
    index = FindingIndex([], False)
    index.sight(0, 5, 1.0)
    index.record(5, finding(), ROW)
    resumed = FindingIndex(index.findings.values(), False)
    resumed.restore(index.state())
    for each in (index, resumed):
        assert each.has_replayed(0, 5) and not each.sight(0, 5, 0.9) and each.sight(0, 5, 0.5)
