"""Public models, against the answers of UPPAAL and TChecker."""

import csv
from collections import defaultdict

import fuzzer


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_every_answer_matches(data):
    expected = defaultdict(dict)
    for row in rows(data / "timed/expected.csv"):
        expected[row["file"]][row["query"]] = row["expected"]
    assert expected
    for file, answers in expected.items():
        results = fuzzer.check(data / "timed" / file, query=answers).results
        assert {each.query: each.value or each.verdict for each in results} == answers, file


def test_every_count_of_discrete_states_matches(data):
    counts = rows(data / "timed/state_counts.csv")
    assert counts
    for row in counts:
        (answer,) = fuzzer.check(data / "timed" / row["file"], query="A[] true").results
        assert answer.discrete_states == int(row["reachable_discrete_states"]), row["file"]
