"""The edit distance between padded sequences.

An edit inserts, deletes or replaces a token, or swaps two neighbours (Damerau's distance, in the
form that edits no token twice).
"""

import numpy as np
from rapidfuzz.distance import OSA


def edit_distances(rows: np.ndarray, others: np.ndarray, pad: int, most: int) -> np.ndarray:
    """Give the edit distances, with `most + 1` for any that is larger.

    Both have their padding last, and broadcast.
    """
    shape = np.broadcast_shapes(rows.shape[:-1], others.shape[:-1])
    pairs = zip(_sequences(rows, shape, pad), _sequences(others, shape, pad), strict=True)
    return np.array([OSA.distance(*pair, score_cutoff=most) for pair in pairs], int).reshape(shape)


def _sequences(rows: np.ndarray, shape: tuple[int, ...], pad: int) -> list[list[int]]:
    """List the rows without their padding, as often as each is needed to fill `shape`."""
    listed = [row[row != pad].tolist() for row in rows.reshape(-1, rows.shape[-1]).astype(int)]
    numbers = np.broadcast_to(np.arange(len(listed)).reshape(rows.shape[:-1]), shape)
    return [listed[number] for number in numbers.ravel().tolist()]
