"""Linear and mixed-integer programs, solved by HiGHS.

The solver works to a tolerance, so its word is never a proof. An LP's multipliers are checked
here, and a MILP only proposes counterexamples.
"""

import numpy as np
from scipy import optimize, sparse

from fuzzer.verification.deadline import Deadline
from fuzzer.verification.networks.equations import Equations, Linear

_PAD = 1e-12


def settle_leaf(
    equations: Equations, goal: Linear, signs: np.ndarray, deadline: Deadline
) -> tuple[bool, np.ndarray | None]:
    """Whether no point with those splits has `goal` at most zero; and the nearest point, if any."""
    split = np.flatnonzero(signs)
    left, right, own = equations.left[split], equations.right[split], equations.own[split]
    chosen = left.times(signs[split] > 0) + right.times(signs[split] < 0)
    soft = [goal, (right - left).times(signs[split]), own - chosen]
    rows = [*soft, *equations.envelope]
    matrix = sparse.vstack([each.matrix for each in rows]).tocsr()
    limits = np.concatenate([each.slack - each.constant for each in rows])
    is_soft = np.arange(len(limits)) < sum(len(each.constant) for each in soft)
    ends = np.stack([equations.low, equations.high], axis=1)
    for relaxed in (np.arange(len(limits)) == 0, is_soft):  # The splits may contradict each other.
        found = optimize.linprog(
            np.append(np.zeros(len(ends)), 1),
            sparse.hstack([matrix, sparse.csr_array(-1.0 * relaxed[:, None])]),
            limits,
            bounds=[*ends, (None, None)],
            options={"time_limit": deadline.left},
        )
        if found.success:
            multipliers = np.maximum(-found.ineqlin.marginals, 0)
            least = ((multipliers @ matrix)[:, None] * ends).min(axis=1).sum()
            size = multipliers @ (abs(matrix) @ np.abs(ends).max(axis=1) + np.abs(limits))
            return least - multipliers @ limits > _PAD * size, found.x[: equations.inputs]
    return False, None


def propose(
    equations: Equations, parts: Linear, is_hard: np.ndarray, whole: np.ndarray, seconds: float
) -> np.ndarray | None:
    """A point where the hard parts are at most zero, and the greatest of the others is least."""
    maxima = np.flatnonzero(equations.is_max)
    below, above = equations.gap_low[maxima], equations.gap_high[maxima]
    own, count = equations.own[maxima], len(maxima)
    # A binary per maximum is 1 where the left operand is the greater. The last column is the aim.
    blocks = [
        (parts, sparse.csr_array(np.c_[np.zeros((len(is_hard), count)), -1.0 * ~is_hard])),
        (
            (own - equations.left[maxima]).plus(below),
            sparse.diags_array(-below, shape=(count, count + 1)),
        ),
        (own - equations.right[maxima], sparse.diags_array(-above, shape=(count, count + 1))),
        *((rows, None) for rows in equations.envelope),
    ]
    matrix = sparse.block_array([[rows.matrix, extra] for rows, extra in blocks])
    limits = np.concatenate(
        [-rows.constant + rows.slack * (extra is None) for rows, extra in blocks]
    )
    found = optimize.milp(
        np.append(np.zeros(matrix.shape[1] - 1), 1),
        integrality=np.r_[whole, np.zeros(len(equations.neurons)), np.ones(count), 0],
        bounds=optimize.Bounds(
            np.r_[equations.low, np.zeros(count), -1], np.r_[equations.high, np.ones(count), np.inf]
        ),
        constraints=optimize.LinearConstraint(matrix, ub=limits),
        options={"time_limit": seconds},
    )
    return None if found.x is None else found.x[: equations.inputs]
