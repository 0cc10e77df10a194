"""Run candidates beside the original, on the network's own inputs, and say how far they differ."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from typing import Any

import numpy as np

from fuzzer.errors import ModelError
from fuzzer.repairs.retest import Retest
from fuzzer.targets import Options, Preprocessing, Target
from fuzzer.targets.agreement import has_floats
from fuzzer.targets.batching import single_rows
from fuzzer.targets.model import Model
from fuzzer.targets.opening import open_target
from fuzzer.targets.raising import as_model_error
from mutators.device import Batch, row_count, spread_rows, take_rows

BROKEN = 100.0
"""The error of a candidate that gives no finite answer."""
_SMALLER_UNIT = 100
_TIMED_CALLS, _TIMED_SECONDS = 200, 1.0


class Probe:
    def __init__(self, retest: Retest, trust: bool) -> None:
        replayer = retest.judge_of(None, None).replayer
        self.model, self.twin = (replayer.in_float32 or replayer).model, replayer.harness.models[-1]
        self._seeds = retest.store.seeds()
        self._options = Options("cpu", retest.record.settings.threads, trust=trust)
        original, target = retest.campaign.model.source.load(trust), self.model.target
        self._processor = target if isinstance(target, Preprocessing) else None
        self.original = self._processor.network_of(original) if self._processor else original
        """The path or the object of the network, without its processor."""
        self.target: Target = self._processor.inner if self._processor else target

    @property
    def seed_count(self) -> int:
        return row_count(self._seeds)

    def seed_rows(self, most: int, among: Sequence[int] | None = None) -> list[Batch]:
        places = range(self.seed_count) if among is None else among
        return [take_rows(self._seeds, [places[n]]) for n in spread_rows(len(places), most)]

    def feeds(self, rows: Sequence[Batch]) -> list[Batch]:
        """Turn batches of one row into what the network takes."""
        paired = map(self.model.pairing.forward, rows) if self.model.pairing else rows
        given = map(self._processor.network_inputs, paired) if self._processor else paired
        return [next(single_rows(self.target.inputs, each)) for each in given]

    def answers(self, model: Any, feeds: Sequence[Batch]) -> list[Batch]:
        target = self._opened(model, feeds[0])
        return [answer_of(target, _renamed(feed, target)) for feed in feeds]

    def latency(self, model: Any, feed: Batch) -> float:
        """Give the median seconds of a call."""
        target, seconds = self._opened(model, feed), list[float]()
        feed = _renamed(feed, target)
        while len(seconds) < 5 or (len(seconds) < _TIMED_CALLS and sum(seconds) < _TIMED_SECONDS):
            started = time.perf_counter()
            target.predict(feed)
            seconds.append(time.perf_counter() - started)
        return median(seconds)

    def _opened(self, model: Any, feed: Batch) -> Target:
        if model is self.original:
            return self.target
        target = open_target(model, self._options)
        with suppress(ModelError), as_model_error():
            target.describe(_renamed(feed, target))
        return target


def answer_of(model: Model | Target, feed: Batch) -> Batch:
    """Give the outputs, or none if the model raises."""
    with suppress(ModelError), as_model_error():
        return model.predict(feed)
    return {}


def relative_error(expected: Sequence[Batch], found: Sequence[Batch]) -> float:
    """Give the worst output's error over all the answers, as a share of that output's size."""
    pairs = [(old, new) for old, new in zip(expected, found, strict=True) if old]
    squares: dict[tuple[str, bool], np.ndarray] = {}
    for name in (n for n, values in pairs[0][0].items() if has_floats(values)) if pairs else ():
        is_small = _small_columns([old[name] for old, _ in pairs])
        for old, new in pairs:
            own = np.asarray(old[name], np.float64).ravel()
            others = [new[name]] if name in new else new.values()  # A converter may rename it.
            sums = (_squares(own, each, is_small) for each in others if each.size == own.size)
            least = min(sums, key=lambda each: each.sum(), default=np.full((2, 2), np.inf))
            for unit, each in enumerate(least):
                squares[name, bool(unit)] = squares.get((name, bool(unit)), 0) + each
    with np.errstate(all="ignore"):
        errors = [math.sqrt(error / size) for error, size in squares.values() if size]
    return max((min(BROKEN, each) if each == each else BROKEN for each in errors), default=0.0)


def _squares(own: np.ndarray, other: np.ndarray, is_small: np.ndarray | bool) -> np.ndarray:
    """Sum the squared errors and the squared values, of the large columns and of the small."""
    other, counted = np.asarray(other, np.float64).ravel(), np.isfinite(own)
    with np.errstate(all="ignore"):
        if _are_probabilities(own):  # Hellinger's distance, which sees the small ones too.
            own, other = np.sqrt(own), np.sqrt(other.clip(0))
        units = (counted & (is_small == small) for small in (False, True))
        return np.array([[np.sum((own - other)[m] ** 2), np.sum(own[m] ** 2)] for m in units])


def _small_columns(rows: Sequence[np.ndarray]) -> np.ndarray | bool:
    """Mark the columns in a far smaller unit, such as scores beside boxes in pixels."""
    if len({each.shape for each in rows}) > 1 or _are_probabilities(rows[0]) or not rows[0].size:
        return False
    sizes = np.nan_to_num(abs(np.array(rows, np.float64)), posinf=0).max(axis=0).ravel()
    return sizes < sizes.max() / _SMALLER_UNIT


def _are_probabilities(values: np.ndarray) -> bool:
    return values.size > 1 and values.min() >= 0 and abs(values.sum() - 1) < 1e-3


def _renamed(feed: Batch, target: Target) -> Batch:
    """Give a feed under the names that a converter has made of its own."""
    names = [spec.name for spec in target.inputs]
    if not names or feed.keys() == set(names):
        return feed
    return {
        name: feed[max((n for n in feed if n in name), key=len, default=next(iter(feed)))]
        for name in names
    }
