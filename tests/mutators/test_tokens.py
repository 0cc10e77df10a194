import re

import numpy as np
import pytest

from mutators import built_in_mutators
from mutators.device import HOST
from mutators.domain import Domain, TextDomain
from mutators.draws import Draws

SEED = "abcdef"
SPACE = TextDomain("x", (12,), "uint32", 97, 122, vocabulary=tuple(range(97, 123)), max_length=12)


def is_subsequence(short, long):
    rest = iter(long)
    return all(letter in rest for letter in short)


@pytest.mark.parametrize(
    ("name", "is_right"),
    [
        ("insert", lambda text: len(text) > 6 and is_subsequence(SEED, text)),
        ("delete", lambda text: len(text) < 6 and is_subsequence(text, SEED)),
        ("replace", lambda text: len(text) == 6),
        ("swap", lambda text: sorted(text) == sorted(SEED)),
        ("repeat", lambda text: len(text) > 6 and set(text) == set(SEED)),
        ("truncate", lambda text: len(text) < 6 and SEED.startswith(text)),
        ("pad", lambda text: re.fullmatch(SEED + r"(.)\1*", text)),
    ],
)
def test_each_edit_does_what_it_says(name, is_right):
    domain, seed = Domain([SPACE]), np.array([[*map(ord, SEED), 0, 0, 0, 0, 0, 0]], "uint32")
    children = built_in_mutators(domain)[name]({"x": seed.repeat(200, 0).astype("f")}, Draws(0, 0))
    texts = SPACE.present(domain.project(children, {"x": seed}, HOST)["x"])
    assert all(map(is_right, texts)) and len(set(texts)) >= 6
