"""Whatever a function returns is read, or is named as unread."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from models import causes, found, uniform

import fuzzer
from fuzzer.targets.texts import decode_text, encode_texts

OPTIONS = {"seeds": 0.3 + 0.6 * uniform(6, 2), "range": (0, 1), "executions": 400}


@dataclass
class Answer:
    label: str
    score: float


def score(x):
    return np.where(x[:, 0] < 0.1, np.nan, x[:, 0])


def optional(x):
    return [None if np.isnan(each) else float(each) for each in score(x)]


RESULTS = {
    "frame": lambda x: pd.DataFrame({"label": "cat", "score": score(x)}),
    "nullable": lambda x: pd.DataFrame({"label": "cat", "score": pd.array(optional(x), "Float64")}),
    "pairs": lambda x: [("cat", each) for each in score(x)],
    "object array": lambda x: np.array([["cat", each] for each in score(x)], object),
    "structured array": lambda x: np.rec.fromarrays([["cat"] * len(x), score(x)], names="a,b"),
    "dataclasses": lambda x: [Answer("cat", each) for each in score(x)],
    "None for a number": optional,
    "None for a vector": lambda x: [each and [each, 1.0] for each in optional(x)],
    "None for a record": lambda x: [each and {"score": each} for each in optional(x)],
    "None in a record": lambda x: [{"score": each, "error": None} for each in optional(x)],
    "text for a number": lambda x: [each or "error" for each in optional(x)],
    "a longer list": lambda x: [
        [{"p": 0.5}] + [{"p": each}] * int(each != each) for each in score(x)
    ],
    "a list that starts empty": lambda x: [[{"p": each}] * int(each != each) for each in score(x)],
}


@pytest.mark.parametrize("function", RESULTS.values(), ids=RESULTS)
def test_a_lost_number_is_found_in_any_container(function):
    summary = fuzzer.run(function, **OPTIONS)
    assert summary.findings and (found(summary)[0][:, 0] < 0.1).all()
    assert all(cause.startswith("non-finite") for cause in causes(summary))


def test_strings_are_compared_whole():
    def lengthy(ending):
        return lambda x: ["=" * 200 + (ending if row[0] < 0.1 else "") for row in x]

    options = OPTIONS | {"objective": "differential", "epsilon": 1}
    assert fuzzer.run(lengthy("a"), against=lengthy("a"), **options).verdict == "pass"
    summary = fuzzer.run(lengthy("a"), against=lengthy("b"), **options)
    assert summary.findings and (found(summary)[0][:, 0] < 0.1).all()
    assert list(map(decode_text, encode_texts(["né", "x" * 99], 4))) == ["né", "xxx..."]


def test_an_output_that_is_not_compared_is_named_and_is_no_pass():
    summary = fuzzer.run(lambda x: {"score": x, "plot": [object() for _ in x]}, **OPTIONS)
    assert summary.verdict == "undecided" and "plot" in summary.doubts[0]
    both, one = lambda x: {"a": x, "b": x[:, 0]}, lambda x: {"a": x}
    summary = fuzzer.run(both, objective="differential", against=one, **OPTIONS)
    assert summary.verdict == "undecided" and "output b" in summary.doubts[0]


def test_a_function_that_returns_nothing_is_searched_for_exceptions():
    def check(x):
        assert x.min() > 0.1

    assert {cause.split()[0] for cause in causes(fuzzer.run(check, **OPTIONS))} == {
        "AssertionError"
    }
    summary = fuzzer.run(lambda x: None, **OPTIONS)
    assert summary.verdict == "undecided" and "returns no number" in summary.doubts[0]


def test_a_formula_can_speak_of_a_function_of_text():
    def length(texts):
        return [{"label": "a", "n": len(text)} for text in texts]

    options = {"objective": "property", "property": "y <= 11", "executions": 200}
    summary = fuzzer.run(length, seeds=["good film", "not for me"], **options)
    assert summary.findings and (np.count_nonzero(found(summary)[0], axis=1) > 11).all()
