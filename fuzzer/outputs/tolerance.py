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


@dataclass(frozen=True)
class Tolerance:
    """A number may move by the larger of the two. Each broadcasts to the shape of a row."""

    absolute: np.ndarray
    relative: np.ndarray
    """As a share of the reference's own value."""


def default_tolerance(
    values: np.ndarray, shape: Sequence[int], share: float, pooled_axes: Sequence[int] = ()
) -> Tolerance:
    """A `share` of each channel's spread over the seeds, and at least its rounding.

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
    return Tolerance(np.maximum(share * spread, least), relative)


def probability_tolerance(values: np.ndarray, share: float) -> Tolerance:
    """A `share` of the usual top probability, since most classes hardly vary over the seeds."""
    top = np.median(np.nan_to_num(values).max(axis=1).clip(0.05, 1))
    return Tolerance(np.array(max(share, ROUNDING) * top), np.array(ROUNDING))


def is_wide(shape: Sequence[int]) -> bool:
    """Whether a row has enough numbers for the largest of its rounding errors to mislead."""
    return prod(shape) > _FEW_NUMBERS


def _spreads(values: np.ndarray, axes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The interquartile range of each channel along `axes`, never zero, and its median's size."""
    shape = [length if axis in axes else 1 for axis, length in enumerate(values.shape[1:])]
    table = np.moveaxis(values, [a + 1 for a in axes], range(len(axes))).reshape(prod(shape), -1)
    if table.shape[1] > _MOST_PER_CHANNEL:
        table = table[:, np.random.default_rng(0).integers(table.shape[1], size=_MOST_PER_CHANNEL)]
    table, counts = np.sort(table, axis=1), np.isfinite(table).sum(axis=1).clip(min=1)
    low, middle, high = (_quantile(table, counts, share) for share in (0.25, 0.5, 0.75))
    size = abs(middle)
    # A channel that seldom moves has no quartiles to speak of, and nor have a few seeds.
    deviation = np.nansum(abs(table - middle[:, None]), axis=1) / counts
    spread = np.where(high > low, high - low, deviation) + size / counts**2
    spread = np.where((deviation > 0) | (size == 0), spread, size)
    usual = np.median(spread[spread > 0]) if spread.any() else 1.0
    if len(spread) > _FEW_NUMBERS:  # Channels of one unit share their rounding errors.
        is_sparse = (table == 0).sum(axis=1) >= counts / 4
        spread = np.where(is_sparse | (spread > usual / 10), np.maximum(spread, usual), spread)
    return np.where(spread > 0, spread, usual).reshape(shape), size.reshape(shape)


def _quantile(table: np.ndarray, counts: np.ndarray, share: float) -> np.ndarray:
    """Of each sorted row's first `counts`. `np.nanquantile` would loop over the rows."""
    places = np.round(share * (counts - 1)).astype(int)
    return np.nan_to_num(np.take_along_axis(table, places[:, None], axis=1)[:, 0])
