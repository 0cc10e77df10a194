"""Chooses which operand of a curve or a product a branch should cut, and where."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fuzzer.verification.networks.curves import SLACK
from fuzzer.verification.networks.cuts import BETA, LIMIT, OPERAND, SPLIT, Operands
from fuzzer.verification.networks.evaluation import activated
from fuzzer.verification.networks.network import MAX, PRODUCT
from fuzzer.verification.networks.planes import ABOVE, BELOW, starting_planes

_OFF_CENTRE = 0.15
"""How far from an interval's middle a cut may lie, as a share of its width."""
_HEIGHT_WEIGHT = 0.1
_NARROWEST = 1e-5
_FIRST_BETA = 0.3


class Choice(NamedTuple):
    """One cut for each branch."""

    gain: np.ndarray
    """What its readers cost the bound; negative where nothing can be cut."""
    operand: np.ndarray
    limit: np.ndarray
    scale: np.ndarray
    is_above: np.ndarray
    """Whether the bound is now reached above the limit."""

    def take(self, chosen: np.ndarray) -> "Choice":
        return Choice(*(column[chosen] for column in self))

    def applied(self, cuts: np.ndarray) -> np.ndarray:
        """Add them to [branch, cut, field], as [the side above or below, branch, cut, field]."""
        children, rows = np.stack([cuts, cuts]), np.arange(len(cuts))
        free = np.count_nonzero(cuts[:, :, SPLIT], axis=1)
        for child, sign in zip(children, (1, -1), strict=True):
            child[rows, free, OPERAND], child[rows, free, LIMIT] = self.operand, self.limit
            child[rows, free, SPLIT] = sign * self.scale
            child[rows, free, BETA] = _FIRST_BETA * (self.is_above != (sign > 0))
        return children


class Cutter:
    def __init__(self, operands: Operands, planes: np.ndarray) -> None:
        """`planes` are the root's, by slot."""
        kinds = operands.slots[:, 0]
        self._operands, self._slots = operands, np.flatnonzero((kinds != MAX) & (kinds != SLACK))
        self._kinds, *self._reads, results = np.ascontiguousarray(operands.slots[self._slots].T)
        self.watched = np.concatenate([operands.plus, operands.minus])
        """The neurons whose values `choose` needs."""
        count, widths = len(operands.low), operands.high - operands.low
        # A gate is cut before its curve, which tightens both the curve and the product.
        cut_at = np.arange(count)
        cut_at[results[results > 0]] = self._reads[0][results > 0]
        places = np.tile(np.arange(len(self._slots)), 2), cut_at[np.concatenate(self._reads)]
        shape = len(self._slots), count
        shares = np.tile(np.where(self._kinds == PRODUCT, 0.5, 1.0), 2)
        self._shares = sparse.csr_array((shares, places), shape)
        own = planes[self._slots]
        slopes = np.abs([own[..., :2], own[..., :2] + own[..., 3:5]]).max(axis=(0, 2)).T.ravel()
        with np.errstate(all="ignore"):
            through = np.nan_to_num(
                widths[np.concatenate(self._reads)] / widths[places[1]], posinf=0
            )
        self._slopes = sparse.csr_array((slopes * through, places), shape)
        lines = starting_planes(own)
        gaps, middles = lines[:, ABOVE] - lines[:, BELOW], (operands.low + operands.high) / 2
        self._heights = abs(gaps[:, 2] + sum(gaps[:, n] * middles[self._reads[n]] for n in (0, 1)))

    def choose(
        self, cuts: np.ndarray, pulls: np.ndarray, own: np.ndarray, watched: np.ndarray
    ) -> Choice:
        """Choose by how far each activation lies from the truth where the bound is reached.

        `pulls` and `own` are the coefficients and values of all slots, as [branch, slot].
        """
        low, high = self._intervals(cuts)
        plus, minus = np.split(watched, 2, axis=1)
        pulls, (left, right), root = pulls[:, self._slots], self._reads, self._operands
        true = activated(
            self._kinds, plus[:, left], np.where(right, plus[:, right], minus[:, left])
        )
        with np.errstate(all="ignore"):
            shares = np.nan_to_num((high - low) / (root.high - root.low), nan=1)
            heights = self._heights * shares[:, left] * shares[:, np.where(right, right, left)]
            losses = np.nan_to_num(pulls * (true - own[:, self._slots])).clip(
                0, abs(pulls) * heights
            )
        gains = (losses + _HEIGHT_WEIGHT * abs(pulls) * heights) @ self._shares
        is_wide = high - low > _NARROWEST * np.maximum(-root.low, root.high)
        gains = np.where(is_wide & (gains > 0) & (cuts[:, -1:, SPLIT] == 0), gains, -1)
        at = np.arange(len(cuts)), gains.argmax(axis=1)
        middle, reach = (low[at] + high[at]) / 2, _OFF_CENTRE * (high[at] - low[at])
        value = np.nan_to_num(plus[at] - minus[at])
        scale = (abs(pulls) @ self._slopes)[at] + 1e-20
        return Choice(
            gains[at], at[1], value.clip(middle - reach, middle + reach), scale, value > middle
        )

    def _intervals(self, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = (
            np.tile(each, (len(cuts), 1)) for each in (self._operands.low, self._operands.high)
        )
        for ends, narrow, sign in (low, np.maximum, 1), (high, np.minimum, -1):
            branch, cut = np.nonzero(sign * cuts[:, :, SPLIT] > 0)
            places = branch, cuts[branch, cut, OPERAND].astype(int)
            narrow.at(ends, places, cuts[branch, cut, LIMIT])
        return low, high
