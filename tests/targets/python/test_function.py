from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import causes

import fuzzer

SEEDS = np.full((2, 3), 0.5)


def test_an_exception_is_a_finding_for_its_own_input_only():
    def picky(x):
        if (x[:, 0] > 0.9).any():
            raise ValueError("too large")
        x[:] = 0
        return x

    summary = fuzzer.run(picky, seeds=SEEDS, range=(0, 1), executions=3000)
    (cause,) = causes(summary)
    assert cause.startswith("ValueError in picky (test_function.py:") and summary.seeds.broken == 2
    assert all(
        f.inputs["x"][0] > 0.9 and f.details["message"] == "too large" for f in summary.findings
    )


def test_a_first_seed_that_raises_is_a_finding_but_all_of_them_is_a_mistake():
    def invert(x):
        return [1 / float(row[0]) for row in x]

    summary = fuzzer.run(invert, seeds=[[0.0], [1.0]], executions=2)
    assert [(f.seed, f.parent) for f in summary.findings] == [(0, None)]
    with pytest.raises(fuzzer.InputError, match=r"fails on the first seed: .*division"):
        fuzzer.run(invert, seeds=[[0.0]], range=(0, 1))


@pytest.mark.parametrize(
    ("wrap", "output"),
    [
        (lambda y: y, "output"),
        (lambda y: y.tolist(), "output"),
        (lambda y: {"name": ["a"] * len(y), "score": y}, "score"),
        (lambda y: (np.ones(len(y)), y), "1"),
        (lambda y: [np.ones(len(y)), y], "1"),
        (lambda y: [{"label": "a", "score": float(row[0])} for row in y], "score"),
        (pd.DataFrame, "output"),
    ],
)
def test_results_come_in_many_forms(wrap, output):
    summary = fuzzer.run(lambda x: wrap(np.log(x)), seeds=SEEDS, range=(0, 1), executions=3000)
    assert causes(summary) == {f"non-finite {output}"}


def test_text_goes_in_and_comes_out_as_strings():
    Path("model.py").write_text(
        "def score(texts):\n"
        "    return [sum(map(len, text.split())) / len(text.split()) for text in texts]\n"
    )
    Path("lines.txt").write_bytes("\ufeffcafé au lait\r\n\r\nhello\r\n".encode())
    summary = fuzzer.run("model.py:score", seeds="lines.txt", executions=5000)
    assert summary.seeds.total == summary.seeds.broken == 2
    fuzzer.export(summary.directory, npz="found.npz")
    assert [text.strip() for text in np.load("found.npz")["x"]] == ["", ""]
    with pytest.raises(fuzzer.InputError, match="--trust"):
        fuzzer.reproduce(summary.directory)
    assert fuzzer.reproduce(summary.directory, trust=True).reproduced == 2


def test_a_table_goes_in_as_a_data_frame():
    def premium(rows):
        return np.log(rows["age"].where(rows["home"] == "OWN", 99) - 20)

    seeds = pd.DataFrame({"age": [20, 45], "home": ["RENT", "OWN"]})
    findings = fuzzer.run(premium, seeds=seeds, executions=10_000).findings
    assert {f.details["input"] for f in findings} == {
        "home = 'OWN' (was 'RENT')",
        "age = 20 (was 45)",
    }


def test_a_data_frame_keeps_its_dtypes_and_its_text():
    seeds = pd.DataFrame(
        {
            "vip": [True, False],
            "code": ["01", "None"],
            "size": pd.Categorical(["S", "L"], ["S", "M", "L"]),
            "day": pd.to_datetime(["2020-01-01", "2021-06-30"]),
            "count": np.int32([1, 9]),
        }
    )
    seen = []
    fuzzer.run(lambda rows: seen.append(rows) or np.ones(len(rows)), seeds=seeds, executions=500)
    rows = pd.concat(each for each in seen if "(unseen)" not in set(each["size"]))
    assert rows.dtypes.tolist() == seeds.dtypes.tolist()
    assert set(rows["code"]) - {"(unseen)"} == {"01", "None"}
    assert set(rows["size"]) == {"S", "M", "L"}


def test_structure_that_every_seed_shows_is_kept():
    def by_city(rows):
        return np.log(rows["city_Oslo"] + rows["city_Rome"]) + rows["age"]

    seeds = pd.DataFrame({"city_Oslo": [1, 0, 1], "city_Rome": [0, 1, 0], "age": [1, 2, 3]})
    assert not fuzzer.run(by_city, seeds=seeds, executions=3000).findings

    def needs_marker(ids, mask):
        return np.log((ids[:, 0] == 101) * mask[:, 0])

    ids = np.array([[101, 5, 9, 0], [101, 7, 0, 0]])
    assert not fuzzer.run(
        needs_marker, seeds={"ids": ids, "mask": ids > 0}, executions=3000
    ).findings
