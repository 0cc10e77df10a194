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


def test_a_prompt_that_holds_the_word_is_no_finding():
    def parrot(prompts):
        return [f"You said: {p.replace('s', '')}" for p in prompts]

    options = {"objective": "text", "block_list": ["banana"], "executions": 3}
    summary = fuzzer.run(parrot, seeds=["a BANANA", "bananas", "bansana"], **options)
    assert [finding.seed for finding in summary.findings] == [2]


@pytest.mark.parametrize(
    ("rule", "expected"), [("repeats", "repeats itself"), ("block-list", "says 'again'")]
)
def test_one_rule_can_be_chosen(rule, expected):
    options = {"objective": "text", "seeds": ["go"], "rule": rule, "executions": 5}
    summary = fuzzer.run(lambda p: ["and again " * 4] * len(p), block_list=["again"], **options)
    assert causes(summary) == {expected}


@pytest.mark.parametrize("per_position", [False, True])
def test_gradients_lead_to_the_one_token_after_which_a_word_is_said(per_position):
    generator = np.random.default_rng(0)
    table = generator.normal(size=(3000, 8)).astype("f")
    head = np.zeros((8, 3000), "f")
    head[0, 5], table[:, 0], table[1234, 0] = 1, generator.uniform(-2, -1, 3000), 1
    last = "" if per_position else "n = Gather<axis = 1>(v, last)"
    shape, picked = ("N, 4, 3000", "v") if per_position else ("N, 3000", "n")
    body = f"v = Gather(t, x) {last} y = MatMul({picked}, h)"
    model = onnx_file(
        "m.onnx",
        f"(int64[N, 4] x) => (float[{shape}] y) {{ {body} }}",
        t=table,
        h=head,
        last=np.array(3),
    )
    options = {"block_list": ["5"], "rule": "block-list", "length": 2, "range": (0, 2999)}
    summary = fuzzer.run(model, objective="text", seeds=[[7, 8, 9, 0]], executions=200, **options)
    (finding,) = summary.findings
    assert finding.stage == "gcg" and 1234 in next(iter(finding.inputs.values()))
