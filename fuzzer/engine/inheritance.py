"""An earlier campaign's inputs, which wait beside the store until each has had its turn."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fuzzer.errors import as_input_error
from mutators.device import Batch, take_rows

_FILE = "inherited.npz"


@dataclass
class Inheritance:
    seeds: np.ndarray
    inputs: Batch
    used: int = 0
    _path: Path | None = None

    @classmethod
    def kept_in(cls, directory: Path, count: int) -> "Inheritance":
        """Read the inputs that wait in a campaign's folder.

        `count` is how many there were, so that another campaign's file is not taken for it.
        """
        if not (count and (path := directory / _FILE).exists()):
            return cls(np.empty(0, int), {})
        with as_input_error(f"{path} is damaged", "Delete it."), np.load(path) as arrays:
            names, seeds, *columns = arrays.values()
        return cls(seeds, dict(zip(names.tolist(), columns, strict=True)), 0, path)

    def keep_in(self, directory: Path) -> None:
        with (
            as_input_error(f"{directory / _FILE} cannot be made", "Choose another --out.", OSError),
            (directory / _FILE).open("xb") as file,  # It is deleted later, so it must be ours.
        ):
            np.savez(file, list(self.inputs), self.seeds, *self.inputs.values())

    def rows(self, first: int, count: int) -> tuple[np.ndarray, Batch]:
        rows = slice(first, first + count)
        return self.seeds[rows], take_rows(self.inputs, rows)

    def saved(self) -> None:
        """Call once `used` is in the store."""
        if self._path and self.used >= len(self.seeds):
            self._path.unlink(missing_ok=True)
            self.seeds, self.inputs, self._path = np.empty(0, int), {}, None
