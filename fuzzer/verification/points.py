"""Rows of a region: a plain one, one that meets a formula, and random ones."""

from collections.abc import Iterator

import numpy as np

from fuzzer.properties.evaluation import evaluate, value
from fuzzer.properties.formula import (
    FALSE,
    TRUE,
    Compare,
    Formula,
    Input,
    compare,
    conjuncts,
    reads_outputs,
    variables,
    with_atoms,
)
from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline, Undecided

_INSIDE = 1 - 1e-6
_DIGITS = np.array([1.0, 2, 3, 5, 7, 10])[:, None]


def plain_row(region: Region) -> np.ndarray:
    """Round numbers away from the box's ends; in a ball, those nearest to its centre."""
    has_number = region.low <= region.high
    low, high = (np.where(has_number, end, 0) for end in (region.low, region.high))
    least = np.clip(0, low, high)
    reach = 2 * np.maximum(abs(least), 1)
    middle = np.maximum(low, least - reach) / 2 + np.minimum(high, least + reach) / 2
    with np.errstate(all="ignore"):
        places = _DIGITS - 1 - np.floor(np.log10(abs(middle) + (middle == 0)))
        up, down = 10 ** places.clip(0, None), 10 ** (-places).clip(0, None)
        options = np.vstack([np.round(middle * up / down) * down / up, middle])
    options = np.where(region.whole, np.round(options), options)
    fits = (options >= low) & (options <= high)
    row = np.take_along_axis(options, fits.argmax(axis=0)[None], 0)[0].clip(low, high)
    for column, values in region.choices.items():
        row[column] = row[column] if row[column] in values else low[column]
    for group in region.groups:
        row[group] = group == group[(low[group] + high[group]).argmax()]
    for ball in region.balls:
        nearest = ball.centre.clip(low[ball.columns], high[ball.columns])
        row[ball.columns] = np.where(region.whole[ball.columns], np.round(nearest), nearest)
    return np.where(has_number, row + 0.0, np.nan)


def nearest_row(region: Region, point: np.ndarray) -> np.ndarray:
    """A row near the point that the model's dtypes hold exactly, where the region has one."""
    point = np.clip(np.where(region.whole, np.rint(point), point), region.low, region.high)
    inward = (region.low + region.high) / 2
    for ball in region.balls:
        inward[ball.columns], steps = ball.centre, point[ball.columns] - ball.centre
        steps *= min(1, ball.radius * (1 - 1e-6) / (np.linalg.norm(steps, ball.norm) or 1))
        point[ball.columns] = ball.centre + np.where(
            region.whole[ball.columns], np.trunc(steps), steps
        )
    near = point.astype(np.float32)
    is_further = abs(near - inward) > abs(point - inward)
    near = np.where(is_further, np.nextafter(near, inward.astype(np.float32)), near)
    is_wide = np.concatenate([np.full(s.size, s.dtype != "float32") for s in region.domain.inputs])
    is_wide = np.r_[is_wide, is_wide[list(region.varied)]]
    return np.where(is_wide | (near < region.low) | (near > region.high), point, near)


def find_row(
    region: Region, formula: Formula, deadline: Deadline, outputs: np.ndarray | None = None
) -> np.ndarray | None:
    """A row of which the formula is true, given these outputs; None if provably none is."""
    known = None if outputs is None else outputs[None]
    if known is not None:
        formula = _with_outputs_settled(formula, region, known)
    region, formula = region.narrowed(formula)
    if formula == FALSE:
        return None

    def meets(row: np.ndarray) -> bool:
        return region.contains(row[None])[0] and evaluate(formula, row[None], known).holds[0]

    if meets(row := plain_row(region)):
        return row
    from fuzzer.verification.smt import Solver, number

    solver = Solver(region, deadline, [] if outputs is None else list(map(number, outputs)))
    solver.add(solver.formula(formula))
    if (solution := solver.solve()) is None or meets(solution):
        return solution
    raise Undecided("the formula has a solution in real numbers, but none was found in floats")


def _with_outputs_settled(formula: Formula, region: Region, outputs: np.ndarray) -> Formula:
    def known(atom: Formula) -> Formula:
        if any(isinstance(variable, Input) for variable in variables(atom)):
            return atom
        return compare(int(evaluate(atom, region.low[None], outputs).holds[0]), "==", 1)

    return with_atoms(formula, known)


def about_inputs(formula: Formula) -> Formula:
    """What the formula implies, whatever the outputs are."""
    return with_atoms(formula, lambda atom: TRUE if reads_outputs(atom) else atom)


def random_rows(
    region: Region, condition: Formula, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Up to `count` valid rows, uniform but for the features that an equation fixes."""
    return _valid(drawn_rows(region, condition, count, generator), region, condition)


def drawn_rows(
    region: Region, condition: Formula, count: int, generator: np.random.Generator
) -> np.ndarray:
    """`random_rows` before those that are not valid are left out."""
    return _rows_at(generator.random((count, len(region.low))), region, condition, generator)


def corner_rows(region: Region, condition: Formula, count: int) -> np.ndarray:
    """Up to `count` valid rows: both ends of the diagonal, two rows on it, zero, and corners."""
    generator, low, high = np.random.default_rng(0), region.low, region.high
    shares = generator.integers(2, size=(count, len(low))).astype(np.float64)
    shares[:4] = np.array([0, 1, 0.5, 0.8])[:, None]
    with np.errstate(all="ignore"):
        shares[4] = np.nan_to_num(-low / (high - low)).clip(0, 1)
        return _valid(_rows_at(shares, region, condition, generator), region, condition)


def _rows_at(
    shares: np.ndarray, region: Region, condition: Formula, generator: np.random.Generator
) -> np.ndarray:
    """The rows that lie at those shares of each feature's range."""
    has_number, count = region.low <= region.high, len(shares)
    low, high = (np.where(has_number, end, 0) for end in (region.low, region.high))
    rows = low + (high - low + region.whole) * shares
    rows = np.minimum(np.where(region.whole, np.floor(rows), rows), high)
    options = np.full(len(low), 10)
    for column, values in region.choices.items():
        if len(left := values[(values >= low[column]) & (values <= high[column])]):
            rows[:, column], options[column] = generator.choice(left, count), len(left) + 1
    for column in np.flatnonzero(region.missing).tolist():
        rows[generator.random(count) * options[column] * has_number[column] < 1, column] = np.nan
    for group in region.groups:
        scores = (generator.random((count, len(group))) + 2 * low[group]) * high[group]
        rows[:, group] = scores.argmax(axis=1)[:, None] == np.arange(len(group))
    return settled(rows, region, condition)


def settled(rows: np.ndarray, region: Region, condition: Formula) -> np.ndarray:
    """Move rows into the region's balls and onto the condition's equations, in place."""
    for ball in region.balls:
        steps = rows[:, ball.columns] - ball.centre
        lengths = np.linalg.norm(steps, ball.norm, axis=1, keepdims=True)
        steps *= np.minimum(ball.radius * _INSIDE / np.maximum(lengths, 1e-300), 1)
        steps = np.where(region.whole[ball.columns], np.trunc(steps), steps)
        rows[:, ball.columns] = ball.centre + steps
    for equation, column, weight in _solvable(region, condition):
        rows[:, column] = 0
        rows[:, column] = -value(equation.sum, rows) / weight
    return rows


def _valid(rows: np.ndarray, region: Region, condition: Formula) -> np.ndarray:
    return rows[region.contains(rows) & evaluate(about_inputs(condition), rows).holds]


def _solvable(region: Region, condition: Formula) -> Iterator[tuple[Compare, int, float]]:
    """Each linear equation, with the widest of its features that no earlier one has used."""
    used: set[int] = set()
    for part in conjuncts(about_inputs(condition)):
        if isinstance(part, Compare) and part.relation == "==" and part.sum.is_linear:
            weights = {f.index: float(w) for f, w in part.sum.terms if isinstance(f, Input)}
            spans = {n: abs(w) * (region.high[n] - region.low[n]) for n, w in weights.items()}
            if free := weights.keys() - used:
                column = max(sorted(free), key=spans.__getitem__)
                used |= weights.keys()
                yield part, column, weights[column]
