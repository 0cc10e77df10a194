"""Replace tokens by those that the gradient favours, and keep the best that really helps.

The estimate is HotFlip's (Ebrahimi et al., 2018). It is rough, so as in GCG (Zou et al., 2023) a
round draws many changes from the top of it, and runs them all.
"""

from functools import cached_property

import numpy as np

from fuzzer.engine.attacks.tokens.climbing import HillClimb
from fuzzer.engine.attacks.tokens.vocabularies import Change, Tokenized
from fuzzer.engine.evaluator import Outcome
from fuzzer.objectives.protocols import HasShortcuts

_TOP = 256
_ADDED_SHARE = 0.3
_COMBINED = 4
_ENDINGS = (1, 2, 4, 8, 1 << 20)


class HotFlip(HillClimb):
    """A round of blind mutants follows one that gains little, and stands in for a lost gradient."""

    EFFORTS: tuple[int, ...] = 32, 64, 128
    WIDTH = 16
    _misses = 0
    _PATIENCE, _HEADWAY = 1, 0.9
    _sloped_at: bytes = b""

    def climb(self) -> None:
        before = self.distance[0]
        if self._misses >= self._PATIENCE or not self._flip():
            super().climb()
            self._misses = 0
        else:
            self._misses = (self._misses + 1) * (self.distance[0] >= self._HEADWAY * before)

    def _flip(self) -> bool:
        if self._sloped_at != self.row.tobytes():
            self._sloped_at, self._tokens = self.row.tobytes(), self.tokenized(self.row)
            self._gains = self._estimated_gains(self._tokens)
        if self._gains is None:
            return False
        tokens, before = self._tokens, self.distance[0]
        drawn = self._drawn(tokens, self._gains, 2 * self.WIDTH)
        rows = np.stack([tokens.changed([change]) for change in drawn])
        fresh = self.untried(rows)[: self.WIDTH]
        if not len(fresh):
            return False
        distances = self.measure(rows[fresh])
        helpful: dict[int, Change] = {}
        for number in np.argsort(distances)[: np.count_nonzero(distances < before)]:
            helpful.setdefault(drawn[fresh[number]][0], drawn[fresh[number]])
        best = list(helpful.values())[:_COMBINED]
        if together := [tokens.changed(best[:count]) for count in range(2, len(best) + 1)]:
            self.measure(np.stack(together))
        return True

    def _estimated_gains(self, tokens: Tokenized) -> np.ndarray | None:
        """Give, for each place that may change and each token, how far the distance would fall."""
        if (slopes := self.token_slopes(self.row)) is None:
            return None
        places = tokens.places[tokens.places < len(slopes)]
        allowed = tokens.allows(np.arange(slopes.shape[1]))
        if self.space.epsilon is not None and len(places):  # Only some may have an edit left.
            other = int(allowed.argmax())
            rows = np.stack([tokens.changed([(place, other, False)]) for place in places])
            places = places[self.are_changed(rows)]
        tokens.places = places
        if not (len(places) and allowed.any() and slopes.any()):
            return None
        own = slopes[places, tokens.ids[places].clip(max=slopes.shape[1] - 1)]
        return np.where(allowed, own[:, None] - slopes[places], -np.inf)

    def _drawn(self, tokens: Tokenized, gains: np.ndarray, count: int) -> list[Change]:
        """Draw changes, the more often the better their place and their token are rated."""
        numbers = self._changing(len(gains))
        weights = gains[numbers].max(axis=1).clip(1e-30).astype(float)
        picked = self.random.choices(numbers, weights.tolist(), k=count)
        tops = {number: _best_first(gains[number]) for number in set(picked)}
        return [
            (
                int(tokens.places[number]),
                int(tops[number][int(len(tops[number]) * self.random.random() ** 2)]),
                self.random.random() < _ADDED_SHARE,
            )
            for number in picked
        ]

    def _changing(self, count: int) -> range:
        """Give the numbers of the places that this round may change."""
        return range(count)


class PromptSearch(HotFlip):
    """GCG toward a blocked word. Only a prompt that the shortcut passes is run in full."""

    EFFORTS = 512, 1024
    WIDTH = 32
    PRIOR = 64.0  # A mutant is generated from, which takes dozens of passes.
    _PATIENCE, _HEADWAY = 4, 1.0

    @cached_property
    def shortcut(self) -> str | None:
        assert isinstance(self.objective, HasShortcuts)
        return self.objective.shortcuts.get(int(self.goals[0]))

    def search(self) -> None:
        if not self.shortcut:
            self.effort = min(self.effort, HillClimb.EFFORTS[0])
        super().search()

    def distances(self, points: np.ndarray) -> tuple[np.ndarray, Outcome | None]:
        if not self.shortcut:
            return super().distances(points)
        assert isinstance(self.objective, HasShortcuts)
        distances = self.objective.by_shortcut(self.project(points)[0], int(self.goals[0]))
        self.evaluator.inputs += len(distances)
        passed = np.flatnonzero(distances == 0)
        distances[passed] = np.inf
        if len(passed := passed[: min(self.room, _COMBINED)]):
            distances[passed] = super().distances(points[:, passed])[0][0]
            if distances.argmin() in passed:  # Only the best row's run is ever read.
                places = np.searchsorted(passed, np.arange(len(distances)))
                return distances[None], self.last.rows(places.clip(max=len(passed) - 1))
        return distances[None], None

    def token_slopes(self, row: np.ndarray) -> np.ndarray | None:
        model = self.evaluator.components.model
        if not (self.shortcut and model.has_gradients):
            return None
        self.evaluator.inputs += 1
        found = model.pullback(self.batch_of(row[None]), {self.shortcut: np.ones(1, np.float32)})
        return np.nan_to_num(found[self.space.name][0]) if found else None

    def _changing(self, count: int) -> range:
        """Mostly change the end, which sways the next word most, and leaves the most to share."""
        return range(count)[-self.random.choice(_ENDINGS) :]


def _best_first(gains: np.ndarray) -> np.ndarray:
    count = min(_TOP, int(np.count_nonzero(gains > -np.inf)))
    top = np.argpartition(-gains, count - 1)[:count]
    return top[np.argsort(-gains[top], kind="stable")]
