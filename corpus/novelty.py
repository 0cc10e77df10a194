"""Nearest-neighbour indexes over coverage vectors. All distances are Euclidean."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from array_api_compat import array_namespace

_QUERIES = 4096


class Index(Protocol):
    def add(self, vectors: np.ndarray) -> None: ...

    def gaps(self, vectors: Any, threshold: float) -> Any:
        """Each vector's distance to its nearest entry, or to any entry within `threshold`."""


def _namespace(array: Any) -> Any:
    # The wrapper for NumPy takes 0.1 s to import, and NumPy 2 does not need it.
    return np if isinstance(array, np.ndarray) else array_namespace(array)


def squared_distances(left: Any, right: Any) -> Any:
    """All pairs, by one matrix product. Centring keeps the subtraction from cancelling."""
    xp = _namespace(left)
    centre = right[:1]
    left, right = left - centre, right - centre
    lengths = xp.vecdot(left, left)[:, None] + xp.vecdot(right, right)
    return lengths - 2 * (left @ right.T)


def distinct(vectors: np.ndarray, threshold: float) -> np.ndarray:
    """A mask of the vectors that are farther than `threshold` from all earlier ones."""
    wide = vectors.astype(np.float64)
    near = squared_distances(wide, wide) <= threshold**2
    return ~np.tril(near, -1).any(axis=1)


class FaissIndex:
    """An HNSW graph. The same `add` calls always give the same graph."""

    def __init__(self, width: int) -> None:
        import faiss

        self._graph = faiss.IndexHNSWFlat(width, 12)
        self._glance = faiss.SearchParametersHNSW(efSearch=1)
        self._search = faiss.SearchParametersHNSW(efSearch=24)

    def add(self, vectors: np.ndarray) -> None:
        with _one_thread():
            self._graph.add(vectors)

    def gaps(self, vectors: np.ndarray, threshold: float) -> np.ndarray:
        # Any entry within the threshold settles a query, and a greedy walk finds one for most.
        gaps = self._nearest(vectors, self._glance)
        far = gaps > threshold
        gaps[far] = self._nearest(vectors[far], self._search)
        return gaps

    def _nearest(self, vectors: np.ndarray, effort: Any) -> np.ndarray:
        with _one_thread():
            return np.sqrt(self._graph.search(vectors, 1, params=effort)[0][:, 0])


@contextmanager
def _one_thread() -> Iterator[None]:
    """Limit FAISS to one thread, since parallel insertion depends on timing."""
    import faiss

    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


class ExactIndex:
    """Brute force on any device. It compares one block of queries with one of entries at a time,
    so that its memory is bounded and JAX compiles it once."""

    def __init__(
        self,
        width: int,
        put: Callable[[np.ndarray], Any] = np.asarray,
        block: int = 4096,
        compiled: Callable[[Any], Any] = lambda function: function,
    ) -> None:
        self._put, self._block, self._narrowed = put, block, compiled(_narrowed)
        self._blocks: list[Any] = []
        self._rest = np.empty((0, width), np.float32)
        self._padded_rest: Any = None

    def add(self, vectors: np.ndarray) -> None:
        rest = np.concatenate([self._rest, vectors])
        while len(rest) >= self._block:
            self._blocks.append(self._put(rest[: self._block]))
            rest = rest[self._block :]
        self._rest, self._padded_rest = rest, None

    def gaps(self, vectors: Any, threshold: float) -> Any:
        if len(vectors) > _QUERIES:
            parts = (vectors[row : row + _QUERIES] for row in range(0, len(vectors), _QUERIES))
            return _namespace(vectors).concat([self.gaps(each, threshold) for each in parts])
        if len(self._rest) and self._padded_rest is None:
            self._padded_rest = self._put(np.resize(self._rest, (self._block, vectors.shape[1])))
        gaps = self._put(np.full(len(vectors), np.inf, np.float32))
        for block in [*self._blocks, self._padded_rest] if len(self._rest) else self._blocks:
            gaps = self._narrowed(gaps, vectors, block)
        return gaps


def _narrowed(gaps: Any, vectors: Any, entries: Any) -> Any:
    xp = _namespace(vectors)
    nearest = entries[xp.argmin(squared_distances(vectors, entries), axis=1)]
    return xp.minimum(gaps, xp.linalg.vector_norm(vectors - nearest, axis=1))


class FlannIndex:
    """FLANN's single k-d tree: its randomised trees change their answers under one seed."""

    _REBUILD_AFTER = 256

    def __init__(self, width: int) -> None:
        from pyflann_ibeis import FLANN

        self._tree = FLANN()
        self._vectors = np.empty((0, width), np.float32)
        self._in_tree = 0
        self._pending = ExactIndex(width)

    def add(self, vectors: np.ndarray) -> None:
        self._vectors = np.concatenate([self._vectors, vectors])
        self._pending.add(vectors)
        if len(self._vectors) - self._in_tree >= max(self._REBUILD_AFTER, self._in_tree // 64):
            self._tree.build_index(self._vectors, algorithm="kdtree_single", random_seed=0)
            self._in_tree = len(self._vectors)
            self._pending = ExactIndex(vectors.shape[1], block=self._REBUILD_AFTER)

    def gaps(self, vectors: np.ndarray, threshold: float) -> np.ndarray:
        gaps = self._pending.gaps(vectors, threshold)
        if self._in_tree and len(vectors):
            squares = self._tree.nn_index(vectors, 1, eps=0.5, cores=1)[1]
            gaps = np.minimum(gaps, np.sqrt(squares))
        return gaps


INDEXES: dict[str, Callable[[int], Index]] = {"faiss": FaissIndex, "flann": FlannIndex}
