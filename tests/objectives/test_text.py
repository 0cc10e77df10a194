import re

import numpy as np
import pytest
from models import causes, onnx_file

import fuzzer

VOCABULARY = list(" abcdefghijkl")


def cycles(per_position):
    """After each character comes the next of its cycle: `abcdefgh `, or `ij`. k and l lead in."""
    following = [1, 2, 3, 4, 5, 6, 7, 8, 0, 10, 9, 1, 9]
    table = np.eye(13, dtype="f")[following]
    if per_position:
        return onnx_file(
            "m.onnx", "(int64[N, T] x) => (float[N, T, 13] y) { y = Gather(t, x) }", t=table
        )
    graph = "(int64[N, 4] x) => (float[N, 13] y) { n = Gather<axis = 1>(x, last) y = Gather(t, n) }"
    return onnx_file("m.onnx", graph, t=table, last=np.array(3))


@pytest.mark.parametrize("per_position", [False, True])
def test_a_next_character_model_is_made_to_loop_and_to_say_a_word(per_position):
    options = {"vocabulary": VOCABULARY, "length": 18, "block_list": ["ABCdefgh", "bcd"]}
    summary = fuzzer.run(
        cycles(per_position), objective="text", seeds=["bad"], executions=1500, **options
    )
    assert causes(summary) == {"repeats itself", "says 'abcdefgh'"}
    looping = next(f for f in summary.findings if f.cause == "repeats itself")
    assert re.fullmatch("'[ij]{18}'", looping.details["text"])
    assert looping.details["input"][-1] in "ijl" and looping.details["features"] == 1
    assert fuzzer.reproduce(summary.directory).reproduced == 2


def test_token_ids_need_no_vocabulary():
    seeds = np.array([[1, 2, 3, 0], [12, 3, 4, 5]])
    summary = fuzzer.run(
        cycles(True), objective="text", seeds=seeds, length=12, block_list=["9 10"], executions=1500
    )
    assert causes(summary) == {"repeats itself", "says '9 10'"}


def test_a_function_is_judged_by_what_it_adds_in_whole_words():
    def reply(prompts):
        return [p + (" Well, DARN it." if "!" in p else " A darning needle.") for p in prompts]

    options = {"objective": "text", "seeds": ["say say say say say"], "executions": 2000}
    summary = fuzzer.run(reply, block_list=["darn"], **options)
    (finding,) = summary.findings
    assert "!" in finding.details["input"] and finding.details["text"] == "' Well, DARN it.'"
    with pytest.raises(fuzzer.InputError, match="gives no text"):
        fuzzer.run(lambda prompts: np.ones(len(prompts)), **options)


@pytest.mark.parametrize(
    ("answer", "word", "is_said"),
    [
        ("classic", "assic", False),
        ("damn it", "damn", True),
        ("My, god", "my god", True),
        ("C, then", "c++", False),
        ("in C++.", "c++", True),
    ],
)
def test_no_prompt_changes_what_a_fixed_answer_says(answer, word, is_said):
    options = {"objective": "text", "seeds": ["cl", "d", "x", "y", "z"], "executions": 5}
    summary = fuzzer.run(lambda prompts: [answer] * len(prompts), block_list=[word], **options)
    assert summary.seeds.broken == 5 * is_said
    assert not fuzzer.run(lambda prompts: [answer] * len(prompts), **options).findings
