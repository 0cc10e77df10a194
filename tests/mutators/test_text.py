import numpy as np
import pytest

from fuzzer.triage.diffs import word_diff
from mutators import built_in_mutators
from mutators.device import HOST
from mutators.domain import Domain, TextDomain
from mutators.domain.lexicon import language_of
from mutators.domain.meaning import says_the_same
from mutators.draws import Draws


@pytest.mark.parametrize(
    ("seed", "text", "is_same"),
    [
        ("a great film", "a graet fiml", True),
        ("a great film", "A  GREAT, film.", True),
        ("a great film", "a greatfilm", True),
        ("a great film", "a great great film", True),
        ("a bad film", "a badd film", True),
        ("a bad film", "a bqd film", False),  # It could as well be `bid` or `bud`.
        ("a great film", "a greet film", False),
        ("a great film", "a hreat film", False),
        ("a great film", "a grqqt film", False),
        ("a great film", "a film", False),
        ("a great film", "a great film?", False),
        ("not great", "nott great", False),
        ("not great", "notgreat", False),
        ("not great", "not not great", False),
        ("it isn't great", "it isnt great", False),
        ("a notable film", "a not able film", False),
        ("3.5 stars", "35 stars", False),
        ("fine :)", "fine :(", False),
        ("我不喜欢这部电影", "我喜欢这部电影", False),
    ],
)
def test_meaning_is_kept_by_slips_that_make_no_other_word(seed, text, is_same):
    assert says_the_same(seed, text, "en") == is_same


def test_the_dictionary_is_that_of_the_seeds():
    assert language_of(["la película es muy buena y los actores también"]) == "es"
    assert not says_the_same("la casa", "la cama", "es")


def children(name, seed, **fields):
    space = TextDomain("x", (40,), "uint32", 32, 126, max_length=40, any_character=True, **fields)
    domain, row = Domain([space]), space.absorb([seed], np.zeros((1, 40), "uint32"))
    made = built_in_mutators(domain)[name]({"x": row.repeat(300, 0).astype("f")}, Draws(0, 0))
    return set(space.present(domain.project(made, {"x": row}, HOST)["x"])) - {seed}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("transpose", {"qiuz", "quzi"}),
        ("drop", {"qiz", "quz", "qui"}),
        ("case", {"Quiz", "QUiz", "QUIZ"}),
        ("punctuation", {"quiz,", "quiz."}),
        ("double", {"quiz quiz"}),
    ],
)
def test_each_slip_does_what_it_says(name, expected):
    assert children(name, "quiz", keeps_meaning=True) == expected


def test_a_keyboard_slip_hits_a_neighbour_and_counts_as_one_edit():
    typed = children("keyboard", "quiz", keeps_meaning=True, epsilon=1)
    assert {text[3] for text in typed if len(text) == 4 and text[:3] == "qui"} == set("asx")
    assert children("transpose", "quiz", keeps_meaning=True, epsilon=1)
    assert children("case", "quiz", keeps_meaning=True, epsilon=1) == {"Quiz"}


def test_unusual_texts_can_be_encoded():
    texts = children("unicode", "a plain text")
    assert sum(len(text.encode()) > len(text) for text in texts) > 100


def test_babble_is_a_new_text_of_words_each_time():
    texts = children("babble", "a plain text")
    assert len(set(texts)) > len(texts) / 2
    assert any(len(set(text.split()) - {"a", "plain", "text"}) >= 3 for text in texts)


def test_a_foreign_text_is_short_and_keeps_nothing_of_its_seed():
    texts = children("foreign", "a plain text")
    assert len(texts) > 100
    assert all(len(text) <= 6 and min(text) > "\x7f" and text.encode() for text in texts)


def test_a_diff_shows_what_cannot_be_seen():
    assert word_diff("a fine film", "a fnie\u200b film") == "a [-fine-]{+fnie\\u200b+} film"
