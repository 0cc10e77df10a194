"""A network as constraints for Z3, with its stable neurons substituted away.

Each value may lie anywhere within its allowance for rounding, so `unsat` is a proof about what
the runtime computes. A curve is only held between its planes.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial

import numpy as np
import z3

from fuzzer.graph.rounding import UNIT
from fuzzer.properties.formula import FALSE, Compare, Formula, Output, any_of, variables
from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Deadline, Undecided
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.encoding import Encoder
from fuzzer.verification.networks.equations import Equations, Linear
from fuzzer.verification.networks.problem import Violated
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.rows import covering
from fuzzer.verification.networks.search import QUICK
from fuzzer.verification.networks.sweeps import UNSTABLE
from fuzzer.verification.smt import Solver, Term, number

_MOST_UNSTABLE = 1000
_MOST_COEFFICIENTS = 500_000
_MARGINS = 1, 30


def solve(
    encoder: Encoder,
    region: Region,
    violation: Formula,
    confirm: Callable[[np.ndarray], np.ndarray | None],
    deadline: Deadline,
) -> None:
    """Prove that the violation is impossible, or raise `Violated` or `Undecided`."""
    region, violation = region.narrowed(violation)
    if violation == FALSE:
        return
    bounder, regions = Bounder(encoder.network), covering(region)
    bounder.deadline = deadline
    violation = any_of(encoder.relaxed(region, regions, [violation], deadline, is_linear=False))
    if violation == FALSE:
        return
    known = bounder.relax(regions, QUICK)
    if not np.isfinite(known.high - known.low).all():
        raise Undecided("the network's values may overflow")
    if (known.state == UNSTABLE).sum() > _MOST_UNSTABLE:
        raise Undecided(f"over {_MOST_UNSTABLE} neurons are unstable, too many for Z3")
    read = sorted({each.index for each in variables(violation) if isinstance(each, Output)})
    neurons = np.array([encoder.neuron_of(Output(index)) for index in read], int)
    solver = Solver(region, deadline)
    terms = _encode(solver, Equations(encoder.network, known, deadline), neurons)
    solver.outputs = [
        dict(zip(read, terms, strict=True)).get(n) for n in range(max([0, *read]) + 1)
    ]
    solver.add(solver.formula(violation))
    if (point := solver.solve()) is None:
        return
    # Z3 favours the very edge of a violation, which rounding then undoes. Ask for more room.
    low, high = bounder.enclose(Regions.boxes(point, point), neurons)
    errors = dict(zip(map(Output, read), (high - low)[0].tolist(), strict=True))
    for margin in (*_MARGINS, None):
        if (row := confirm(point)) is not None:
            raise Violated(row)
        if margin is None:
            break
        solver.add(solver.formula(violation, implied=partial(_clearly, solver, errors, margin)))
        if (point := solver.solve()) is None:
            break
    raise Undecided("Z3's solutions hold only within rounding error, or within a curve's bounds")


def _clearly(solver: Solver, errors: dict[Output, float], margin: int, atom: Compare) -> Term:
    error = sum(abs(w) * errors[f] for f, w in atom.sum.terms if isinstance(f, Output))
    return solver.term(atom.sum) <= number(-margin * error) if error else z3.BoolVal(True)


def _encode(solver: Solver, equations: Equations, neurons: np.ndarray) -> list[Term]:
    """Gives a term for each of those neurons."""
    values = [z3.Real(f"v{n}") for n in range(len(equations.low))]
    for value, low, high in zip(values, equations.low, equations.high, strict=True):
        solver.deadline.check()
        solver.add(value >= number(low), value <= number(high))
    sizes = np.maximum(-equations.low, equations.high)
    for x, value, size, is_whole in zip(
        solver.inputs, values, sizes, solver.region.whole, strict=False
    ):
        solver.deadline.check()
        cast = number(0 if is_whole and size <= 1 / UNIT else size * UNIT + 2.0**-126)
        solver.add(value - x <= cast, x - value <= cast)
    maxima = np.flatnonzero(equations.is_max)
    named = partial(_named, solver, values, sizes)
    pairs = zip(named(equations.left[maxima]), named(equations.right[maxima]), strict=True)
    for place, (left, right) in zip(maxima, pairs, strict=True):
        solver.add(values[equations.inputs + place] == z3.If(left >= right, left, right))
    planes = equations.planes(np.flatnonzero(~equations.is_max))
    solver.add(*(term <= 0 for rows in planes for term in named(rows)))
    return list(named(equations.express(neurons)))


def _named(solver: Solver, values: list[Term], sizes: np.ndarray, rows: Linear) -> Iterator[Term]:
    """A new variable for each row. Z3 parses text far faster than Python can build its terms."""
    if rows.matrix.nnz > _MOST_COEFFICIENTS:
        raise Undecided(f"it needs over {_MOST_COEFFICIENTS:,} coefficients, too many for Z3")
    rows = rows.shortened(sizes)
    for row, (constant, slack) in enumerate(zip(rows.constant, rows.slack, strict=True)):
        solver.deadline.check()
        own, span = z3.FreshReal(), slice(*rows.matrix.indptr[row : row + 2])
        terms = list(zip(rows.matrix.indices[span], rows.matrix.data[span], strict=True))
        total = " ".join(f"(* {_text(weight)} v{column})" for column, weight in terms)
        error = f"(- own (+ 0.0 {_text(constant)} {total}))"
        names = {"own": own} | {f"v{column}": values[column] for column, _ in terms}
        text = f"(assert (<= {_text(-slack)} {error} {_text(slack)}))"
        solver.add(*z3.parse_smt2_string(text, decls=names))
        yield own


def _text(value: float) -> str:
    top, bottom = Fraction(abs(value)).as_integer_ratio()
    return f"(/ {top}.0 {bottom}.0)" if value >= 0 else f"(/ (- {top}.0) {bottom}.0)"
