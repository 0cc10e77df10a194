"""Strings that are labels, or short messages."""

import re
from typing import Any

import numpy as np

from fuzzer.outputs.measures import Differences, Gap
from fuzzer.targets.texts import LABEL_WIDTH, decode_text
from mutators.device import Array
from mutators.domain.tokens import moved_to_front

_SCORE = re.compile(r"\d[.,]\d|\d ?%")
_OF_NUMBERS = list(map(ord, "0123456789.,+-"))


class TextDifferences(Differences):
    """Two strings are not the same."""

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        differs = self.device.cast(self.device.row_any(first != second), "float32")
        return Gap(2 * differs - 1, 0 * differs)

    def details(self, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
        texts = [each.reshape(-1, LABEL_WIDTH) for each in (first, second)]
        place = int((texts[0] != texts[1]).any(axis=1).argmax())
        details = {"answers": [{"value": repr(decode_text(each[place]))} for each in texts]}
        if details["answers"][0] == details["answers"][1]:
            details["answers"][1]["value"] += " (it departs later; --task generation shows where)"
        return details | ({"cell": place} if len(texts[0]) > 1 else {})


class WordDifferences(TextDifferences):
    """Two strings differ in more than their numbers."""

    def gap(self, first: Array, second: Array, restart_noise: Array | None) -> Gap:
        words = (self.device.put(_words(self.device.fetch(each))) for each in (first, second))
        return super().gap(next(words), next(words), restart_noise)


def quote_scores(codes: np.ndarray) -> bool:
    """Say whether the seeds' strings are made from a score, as "cat (93%)" is.

    Most then have a decimal or a percentage, and few are the same.
    """
    texts = list(map(decode_text, codes))
    has_scores = sum(bool(_SCORE.search(text)) for text in texts) > len(texts) / 2
    return has_scores and len(set(texts)) > min(len(texts) / 2, 20)


def have_words(codes: np.ndarray) -> bool:
    """Say whether the strings differ in more than their numbers."""
    return len(np.unique(_words(codes), axis=0)) > 1


def _words(codes: np.ndarray) -> np.ndarray:
    texts = codes.reshape(len(codes), -1, LABEL_WIDTH)
    return moved_to_front(texts, ~np.isin(texts, _OF_NUMBERS), 0).reshape(codes.shape)
