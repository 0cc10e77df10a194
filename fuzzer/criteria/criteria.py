"""The criteria that one input can satisfy: DeepXplore's neuron coverage, and DeepGauge's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.errors import InputError
from fuzzer.options.criteria import CoverageOptions

NONE = -1
MAX_TARGETS = 1 << 28
_BEYOND = 0.02  # Of a neuron's range: how far past an edge a search aims.


@dataclass(frozen=True)
class Profile:
    """Each neuron's least and greatest value on the profiling inputs."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def empty(cls, neurons: int) -> "Profile":
        return cls(np.full(neurons, np.inf, np.float32), np.full(neurons, -np.inf, np.float32))

    def including(self, values: np.ndarray) -> "Profile":
        low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
        return Profile(np.fmin(self.low, low), np.fmax(self.high, high))


class Criterion:
    """A coverage map with `depth` targets per neuron. Target `n * depth + k` is neuron n's k-th."""

    depth = 1
    is_rivalry = False
    """Whether a neuron gains when the strongest of its layer loses."""

    def __init__(
        self, layers: Sequence[slice], rules: CoverageOptions, profile: Profile | None
    ) -> None:
        self.layers, self.rules = layers, rules
        self.profile = profile or Profile.empty(layers[-1].stop)
        if layers[-1].stop * self.depth > MAX_TARGETS:
            raise InputError(
                f"That is over {MAX_TARGETS:,} coverage targets. "
                "Lower --sections, or remove --per-unit."
            )
        self.hit = np.zeros(layers[-1].stop * self.depth, bool)

    def places(self, values: np.ndarray) -> np.ndarray:
        """For each row and neuron, which of its targets the row hits, or `NONE`."""
        raise NotImplementedError

    def aims(self, targets: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each row, a value at which its target's neuron would hit that target."""
        raise NotImplementedError

    def targets(self, values: np.ndarray) -> np.ndarray:
        places = self.places(values)
        return np.where(places == NONE, NONE, places + np.arange(0, len(self.hit), self.depth))

    def add(self, values: np.ndarray, parents: np.ndarray | None = None) -> None:
        if self.depth == 1:
            self.hit |= (self.places(values) != NONE).any(axis=0)
        else:
            targets = self.targets(values)
            self.hit[targets[targets != NONE]] = True

    def gains(self, values: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """For each row, how many new targets it is the first to hit, taking the best rows first."""
        targets = self.targets(values)
        is_new = (targets != NONE) & ~self.hit[targets]
        order = np.argsort(-is_new.sum(axis=1), kind="stable")
        rows, columns = np.nonzero(is_new[order])
        firsts = np.unique(targets[order[rows], columns], return_index=True)[1]
        return np.bincount(order[rows[firsts]], minlength=len(values))

    def counts(self) -> dict[int, tuple[int, int]]:
        """By layer: the targets covered, and all."""
        targets = (
            self.hit[each.start * self.depth : each.stop * self.depth] for each in self.layers
        )
        return {layer: (int(each.sum()), len(each)) for layer, each in enumerate(targets)}

    def _past_edges(self, neurons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.profile.low[neurons], self.profile.high[neurons]
        step = _BEYOND * (high - low) + 1e-3
        return low - step, high + step


class Activated(Criterion):
    def places(self, values: np.ndarray) -> np.ndarray:
        return (values > self.rules.threshold).view(np.int8) - 1

    def aims(self, targets: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.full(len(targets), self.rules.threshold + _BEYOND)


class Sections(Criterion):
    def __init__(
        self, layers: Sequence[slice], rules: CoverageOptions, profile: Profile | None
    ) -> None:
        self.depth = rules.sections
        super().__init__(layers, rules, profile)
        self._widths = (self.profile.high.astype(float) - self.profile.low) / self.depth

    def places(self, values: np.ndarray) -> np.ndarray:
        low, high = self.profile.low, self.profile.high
        inside = (values >= low) & (values <= high) & (high > low)
        with np.errstate(all="ignore"):
            sections = ((values - low.astype(float)) / self._widths).astype(np.int32)
        return np.where(inside, np.minimum(sections, self.depth - 1), NONE)

    def aims(self, targets: np.ndarray, values: np.ndarray) -> np.ndarray:
        neurons, sections = np.divmod(targets, self.depth)
        return self.profile.low[neurons] + (sections + 0.5) * self._widths[neurons]


class Corners(Criterion):
    depth = 2

    def places(self, values: np.ndarray) -> np.ndarray:
        is_below, is_above = values < self.profile.low, values > self.profile.high
        return is_below.view(np.int8) + 2 * is_above.view(np.int8) - 1

    def aims(self, targets: np.ndarray, values: np.ndarray) -> np.ndarray:
        below, above = self._past_edges(targets // 2)
        return np.where(targets % 2, above, below)


class UpperCorners(Criterion):
    def places(self, values: np.ndarray) -> np.ndarray:
        return (values > self.profile.high).view(np.int8) - 1

    def aims(self, targets: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._past_edges(targets)[1]


class Strongest(Criterion):
    """Top-k neuron coverage. A neuron that ties with one outside the top has not made it there."""

    is_rivalry = True

    def places(self, values: np.ndarray) -> np.ndarray:
        return (values > self._bars(values)).view(np.int8) - 1

    def aims(self, targets: np.ndarray, values: np.ndarray) -> np.ndarray:
        bars = self._bars(values, self.rules.top - 1)[np.arange(len(targets)), targets]
        return bars + _BEYOND * abs(bars) + 1e-3

    def _bars(self, values: np.ndarray, skipped: int | None = None) -> np.ndarray:
        """For each column, the greatest value of its layer after the `skipped` greatest."""
        skipped = self.rules.top if skipped is None else skipped
        bars = np.full_like(values, -np.inf)
        for layer in (each for each in self.layers if each.stop - each.start > skipped):
            bars[:, layer] = np.sort(values[:, layer], axis=1)[:, -skipped - 1, None]
        return bars


CRITERIA: dict[str, type[Criterion]] = {
    "neuron": Activated,
    "kmnc": Sections,
    "nbc": Corners,
    "snac": UpperCorners,
    "tknc": Strongest,
}
