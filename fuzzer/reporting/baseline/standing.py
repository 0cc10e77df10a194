"""What a campaign found and when: all that a comparison needs of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.record import Record
from fuzzer.reporting.results import fails_unchanged


@dataclass(frozen=True)
class Standing:
    """Plain JSON. Seeds are given by their rows."""

    executions: int
    is_finished: bool
    """Whether it ended because no seed was left to search."""
    firsts: dict[str, list[tuple[int, int]]]
    """By cause: each seed, and the executions when it first failed; 0 if it fails as it is."""
    margins: dict[str, list[tuple[int, float]]]
    """Likewise each seed's largest margin, if the objective seeks it."""
    wrong: list[int]
    proved: list[int]

    @classmethod
    def of(cls, store: Store, record: Record, findings: Iterable[Finding]) -> "Standing":
        firsts: dict[str, list[tuple[int, int]]] = {}
        margins: dict[str, list[tuple[int, float]]] = {}
        is_broken = np.zeros(record.seeds, bool)
        for each in findings:
            is_broken[each.seed] = True
            is_unchanged = fails_unchanged(each, record.seeds)
            firsts.setdefault(each.cause, []).append(
                (each.seed, 0 if is_unchanged else each.executions)
            )
            if record.ranked and (
                margin := each.details.get("minimized", each.details).get("margin")
            ):
                margins.setdefault(each.cause, []).append((each.seed, margin))
        proofs, goals = store.array("proved"), store.array("open")
        is_proved = ~is_broken & (False if proofs is None else proofs)
        is_wrong = np.zeros_like(is_broken)
        if goals is not None and record.seeds_wrong:
            is_wrong = ~(goals.any(axis=1) | is_broken | is_proved)
        is_settled = is_wrong | is_proved | (is_broken & (proofs is not None))
        return cls(
            record.executions,
            bool(record.sweep or is_settled.all()),
            firsts,
            margins,
            np.flatnonzero(is_wrong).tolist(),
            np.flatnonzero(is_proved).tolist(),
        )

    def failing(self, executions: float, cause: str | None = None) -> set[int]:
        """Return the seeds that had failed by then; without a cause, the wrong ones too."""
        lists = self.firsts.values() if cause is None else [self.firsts.get(cause, [])]
        seeds = {seed for pairs in lists for seed, first in pairs if first <= executions}
        return seeds.union(self.wrong) if cause is None else seeds

    def renumbered(self, rows: Mapping[int, int]) -> "Standing":
        """Give the seeds new rows. Those without one are left out, but their causes stay."""
        return replace(
            self,
            firsts={c: [(rows[s], n) for s, n in v if s in rows] for c, v in self.firsts.items()},
            margins={c: [(rows[s], m) for s, m in v if s in rows] for c, v in self.margins.items()},
            wrong=[rows[seed] for seed in self.wrong if seed in rows],
            proved=[rows[seed] for seed in self.proved if seed in rows],
        )

    def renamed(self, causes: Mapping[str, str]) -> "Standing":
        return replace(
            self,
            firsts={causes.get(cause, cause): pairs for cause, pairs in self.firsts.items()},
            margins={causes.get(cause, cause): pairs for cause, pairs in self.margins.items()},
        )
