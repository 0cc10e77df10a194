"""Keep the steps of bodies from failing a run, as a branch that is not taken may raise."""

from collections.abc import Callable, Container

import numpy as np

from mutators.device import Batch, row_count


class Beside:
    def __init__(self, inner: Container[str]) -> None:
        """`inner` are the names of the tensors in bodies."""
        self._inner = inner
        self._like: Batch = {}

    def run(
        self, compute: Callable[[tuple[str, ...]], Batch], batch: Batch, names: tuple[str, ...]
    ) -> Batch:
        """Compute the named tensors. If only those of bodies fail, they are NaN.

        That says nothing to the search. If they have never been computed, they are left out.
        """
        inner = [name for name in names if name in self._inner]
        if not inner:
            return compute(names)
        try:
            found = compute(names)
        except Exception:
            found = compute(tuple(name for name in names if name not in self._inner))
            return found | {n: self._blank(n, row_count(batch)) for n in inner if n in self._like}
        if row_count(batch) == 1:
            self._like = {name: found[name] for name in inner if name in found} | self._like
        return found

    def _blank(self, name: str, rows: int) -> np.ndarray:
        like = self._like[name]
        shape = (rows, *like.shape[1:]) if like.shape[:1] == (1,) else like.shape
        return np.full(shape, np.nan if like.dtype.kind == "f" else 0, like.dtype)
