"""Attack a proof of finiteness on the real runtime."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.graph import Op
from fuzzer.graph.risks import Risk
from fuzzer.properties.formula import TRUE
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.finite.bounds import Known
from fuzzer.verification.points import corner_rows

_ROWS = 8
_KEPT_SHARES = 0.0, 0.5, 0.9
"""For each round: how much of the row that has come closest to failing is kept in the others."""


@dataclass(frozen=True)
class Attack:
    """Tries corners, then mixtures of them with the row closest to an invalid operand."""

    model: Model
    risks: Sequence[Risk]

    def hit(
        self, region: Region, known: Known, safe: frozenset[Op], is_finite: bool
    ) -> np.ndarray | None:
        """A row on which a tensor leaves its bounds, or an output that was proved is not finite."""
        risks = [risk for risk in self.risks if risk.op in safe]
        corners = corner_rows(region, TRUE, _ROWS * len(_KEPT_SHARES))
        generator, closest = np.random.default_rng(0), corners[:1]
        for number, share in enumerate(_KEPT_SHARES if risks or is_finite else ()):
            rows = corners[number * _ROWS :][:_ROWS]
            mixed = np.where(generator.random(rows.shape) < share, closest, rows)
            rows = np.where(region.contains(mixed)[:, None], mixed, rows)
            if not len(rows):
                break
            is_hit, margins = self._watch(region, rows, known, risks)
            if is_finite:
                served = self._run(region, rows, list(self.model.graph.outputs.values()), False)
                is_hit |= ~np.isfinite(np.hstack(list(served.values()))).all(axis=1)
            if is_hit.any():
                return rows[is_hit.argmax()]
            closest = rows[[margins.argmin()]]
        return None

    def _watch(
        self, region: Region, rows: np.ndarray, known: Known, risks: Sequence[Risk]
    ) -> tuple[np.ndarray, np.ndarray]:
        is_hit, margins = np.zeros(len(rows), bool), np.full(len(rows), np.inf)
        if not risks:
            return is_hit, margins
        # The same tensors in every call, since each choice of them is compiled.
        names = [name for risk in self.risks for name in (risk.operand, risk.op.outputs[0])]
        found = self._run(region, rows, names, True)
        for risk in risks:
            values, (low, high) = found[risk.op.outputs[0]], known[risk.op.outputs[0]]
            is_hit |= ~((low.ravel() <= values) & (values <= high.ravel())).all(axis=1)
            margins = np.fmin(margins, risk.region.margins(found[risk.operand]).min(axis=1))
        return is_hit, margins

    def _run(
        self, region: Region, rows: np.ndarray, names: Sequence[str], as_written: bool
    ) -> dict[str, np.ndarray]:
        found = self.model.run(region.batch(rows), names, as_written)
        return {
            name: self.model.device.fetch(values).reshape(len(rows), -1).astype(np.float64)
            for name, values in found.items()
        }
