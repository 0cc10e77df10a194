"""The edit distance between padded sequences.

An edit inserts, deletes or replaces a token, or swaps two neighbours (Damerau's distance, in the
form that edits no token twice).
"""

import numpy as np


def edit_distances(rows: np.ndarray, others: np.ndarray, pad: int, most: int) -> np.ndarray:
    """Give the edit distances.

    Both have their padding last, and broadcast. A distance over `most` may be too large.

    Only the diagonals within `most` of the main one are computed.
    """
    lengths, other_lengths = (rows != pad).sum(axis=-1), (others != pad).sum(axis=-1)
    diagonals, far = np.arange(-most, most + 1), 2 * rows.shape[-1] + most + 1
    others = np.pad(others, [(0, 0)] * (others.ndim - 1) + [(most, most)])
    ends = (other_lengths - lengths)[..., None] == diagonals
    band = np.broadcast_to(np.where(diagonals < 0, far, diagonals), ends.shape)
    last, earlier, differed = band, band, np.ones(ends.shape, bool)
    for place in range(lengths.max(initial=0)):
        differs = rows[..., place, None] != others[..., place : place + len(diagonals)]
        costs = band + differs
        costs[..., :-1] = np.minimum(costs[..., :-1], band[..., 1:] + 1)
        # On the outermost diagonals, no edit is left for a swap.
        swaps = np.where(differs[..., :-2] | differed[..., 2:], far, earlier[..., 1:-1] + 1)
        costs[..., 1:-1] = np.minimum(costs[..., 1:-1], swaps)
        earlier, differed = band, differs
        band = np.minimum.accumulate(costs - diagonals, axis=-1) + diagonals
        last = np.where((lengths > place)[..., None], band, last)
    return last.min(axis=-1, where=ends, initial=far)
