"""Python code under test, whose exceptions are findings."""

import traceback
import zlib
from pathlib import Path

import numpy as np

from fuzzer.graph import Graph
from fuzzer.processes.pulse import PULSE
from fuzzer.targets import RAISED
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.exhaustion import shortage
from fuzzer.targets.opaque import Opaque
from mutators.device import Batch, row_count, take_rows
from mutators.domain import Domain


def error_site(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {frame.name} ({Path(frame.filename).name}:{frame.lineno})"


class Raising(Opaque):
    def compute(self, batch: Batch) -> Batch:
        """The numeric outputs. It may raise."""
        raise NotImplementedError

    def use_domain(self, domain: Domain) -> None:
        self.domain = domain

    def describe(self, row: Batch) -> Graph:
        self._blank = {name: np.zeros_like(rows) for name, rows in self.compute(row).items()}
        return super().describe(row)

    def predict(self, row: Batch) -> Batch:
        """A batch that raises is halved until each row that raises stands alone."""
        rows = row_count(row)
        try:
            outputs = self.compute(row)
        except Exception as error:
            if shortage(error):  # The batch may be to blame, so the engine tries a smaller one.
                raise
            PULSE.answered()  # However many calls a batch takes, none of them has hung.
            if rows == 1:
                kind = zlib.crc32(error_site(error).encode()) % 2**20 + 1
                return self._blank | {RAISED: np.array([kind])}
            halves = slice(rows // 2), slice(rows // 2, None)
            return joined_rows([self.predict(take_rows(row, half)) for half in halves])
        absent = {n: np.repeat(v, rows, axis=0) for n, v in self._blank.items() if n not in outputs}
        return {n: (outputs | absent)[n] for n in self._blank} | {RAISED: np.zeros(rows, int)}

    def error(self, row: Batch) -> Exception | None:
        try:
            self.compute(row)
        except Exception as error:
            return error
        return None
