"""How far an output's numbers may move by default, from the reference model's own values alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from fuzzer.outputs.measures import ROUNDING

FAITHFUL, CONVERTED, STEADY = 0.005, 0.2, 0.35
"""Shares of a channel's spread: for an export, for a twin of less precision, and for one model
on two inputs. docs/objectives.md gives the reasons."""
_MOST_PER_CHANNEL = 1024
_FEW_NUMBERS = 32
_FEWEST_SEEDS, _MANY_SEEDS = 8, 64
"""From these on, an output's range can be trusted, and so can each single channel's."""
_DEAD_SHARE, _DEAD = 1e-3, 1e-4
"""A channel carries nothing if its spread is under this share of the usual, and under this."""
_LEAST_SIGNAL = 2e-5  # Of a value: a smaller spread may be nothing but float32's rounding.
_EIGHT_BIT_STEP = 0.004


@dataclass(frozen=True)
class Tolerance:
    """A number may move by the larger of the two. Each broadcasts to the shape of a row."""

    absolute: np.ndarray
    relative: np.ndarray
    """As a share of the reference's own value."""


def default_tolerance(
    values: np.ndarray, shape: Sequence[int], share: float, pooled_axes: Sequence[int] = ()
) -> Tolerance:
    """Give a `share` of each channel's spread over the seeds, and at least its rounding.

    `values` has a flat row for each seed. No axis among the `pooled_axes` holds channels.
    """
    values = np.where(np.isfinite(values), values, np.nan).reshape(len(values), *shape)
    axes = [axis for axis, length in enumerate(shape) if length > 1 and axis not in pooled_axes]
    groupings = [axes] if len(axes) < 2 or prod(shape) <= _FEW_NUMBERS else [[a] for a in axes]
    # The channels lie along the axis that explains most of the spread.
    found = (_spreads(values, each) for each in groupings)
    spread, size = min(found, key=lambda each: float(np.log(each[0]).mean()))
    least = ROUNDING * np.maximum(size + spread, 0.01 * np.quantile(size, 0.5, method="lower"))
    # Far out in a tail, errors grow with the value. Around an offset, only its rounding does.
    relative = np.where(size <= spread, share / 4, share / 100).clip(min=ROUNDING)
    # However large that offset is, rounding may not excuse the loss of what varies around it.
    most = np.where(spread > _LEAST_SIGNAL * size, max(share, 0.25) * spread, np.inf)
    relative = np.minimum(relative, most / np.maximum(size, spread))
    return Tolerance(np.maximum(share * spread, np.minimum(least, most)), relative)


def probability_tolerance(values: np.ndarray, share: float, between_models: bool) -> Tolerance:
    """Give a `share` of the usual top probability, since most classes hardly vary over the seeds.

    A rare event's probability varies by far less than that. So two models' one or two
    probabilities are held to a share of twice their range, or of their own size.
    """
    values, share = np.nan_to_num(values), max(share, ROUNDING)
    top, span = np.median(values.max(axis=1).clip(0.05, 1)), 2 * np.ptp(values, axis=0).max()
    if between_models and values.shape[1] <= 2 and len(values) >= _FEWEST_SEEDS and span < top:
        least = _EIGHT_BIT_STEP if share >= CONVERTED else ROUNDING / 10
        return Tolerance(np.array(max(share * span, least)), np.array(share / 2))
    return Tolerance(np.array(share * top), np.array(ROUNDING))


def is_wide(shape: Sequence[int]) -> bool:
    """Say whether a row has enough numbers for the largest of its rounding errors to mislead."""
    return prod(shape) > _FEW_NUMBERS


def _spreads(values: np.ndarray, axes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Give each channel's interquartile range, never zero, and the size of its median."""
    shape = [length if axis in axes else 1 for axis, length in enumerate(values.shape[1:])]
    table = np.moveaxis(values, [a + 1 for a in axes], range(len(axes))).reshape(prod(shape), -1)
    if table.shape[1] > _MOST_PER_CHANNEL:
        table = table[:, np.random.default_rng(0).integers(table.shape[1], size=_MOST_PER_CHANNEL)]
    table, counts = np.sort(table, axis=1), np.isfinite(table).sum(axis=1).clip(min=1)
    low, middle, high = (_quantile(table, counts, share) for share in (0.25, 0.5, 0.75))
    size = abs(middle)
    # A channel that seldom moves has no quartiles to speak of, and nor have a few seeds.
    deviation = np.nansum(abs(table - middle[:, None]), axis=1) / counts
    spread = np.where(high > low, high - low, deviation)
    spread = spread + np.minimum(size / counts**2, np.where(counts < _FEWEST_SEEDS, np.inf, spread))
    spread = np.where((deviation > 0) | (size == 0), spread, size)
    usual = np.median(spread[spread > 0]) if spread.any() else 1.0
    if len(spread) > _FEW_NUMBERS:  # Channels of one unit share their rounding errors.
        is_sparse = (table == 0).sum(axis=1) >= counts / 4
        # Among hundreds of channels, a few seeds make some look narrow by chance.
        is_small = np.nan_to_num(abs(table)).max(axis=1) < usual / 10
        is_known = (counts >= _MANY_SEEDS) | (is_small & (counts >= _FEWEST_SEEDS))
        has_own_unit = (spread < usual / 10) & is_known & ~is_sparse
        spread = np.maximum(spread, np.where(has_own_unit, min(_DEAD_SHARE * usual, _DEAD), usual))
    return np.where(spread > 0, spread, usual).reshape(shape), size.reshape(shape)


def _quantile(table: np.ndarray, counts: np.ndarray, share: float) -> np.ndarray:
    """Give a quantile of each sorted row's first `counts`, faster than `np.nanquantile` does."""
    places = np.round(share * (counts - 1)).astype(int)
    return np.nan_to_num(np.take_along_axis(table, places[:, None], axis=1)[:, 0])
