"""Walk a graph's operations, whatever their runtime, and pull cotangents back through them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from fuzzer.errors import reason
from fuzzer.gradients import NoGradient
from fuzzer.gradients.tape import Traced, Value, gradients, times
from fuzzer.graph.forms import Unsupported

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Step:
    title: str
    """The operation and its layer, for the user."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """In both, one that is left out has no name."""
    rule: Callable[..., Value | tuple[Value, ...]]
    """It takes None for an operand that is left out, and raises `Unsupported` if it has none."""


class Program:
    def __init__(
        self,
        steps: Sequence[Step],
        constant: Callable[[str], np.ndarray],
        threads: int | None = None,
    ) -> None:
        """`constant` reads a weight. It is asked each time, so that no copy outlasts a call."""
        self._steps, self._constant, self._threads = steps, constant, threads
        self._makers = {name: step for step in steps for name in step.outputs}
        self._plans: dict[tuple[str, ...], list[tuple[Step, set[str]]]] = {}

    def pullback(
        self, inputs: Arrays, cotangents: Arrays, sources: Collection[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Give the gradient of tensors weighted by `cotangents`, at each of the `sources`.

        Unless other tensors are named, those are the float inputs, or else the inputs in bytes,
        which are a picture's levels.
        """
        given = {name: widened(values) for name, values in inputs.items()}
        if sources is None:
            sources = [name for name, values in given.items() if values.dtype.kind == "f"]
        if not sources:
            sources = [name for name, values in given.items() if values.dtype == np.uint8]
            given |= {name: given[name].astype(np.float32) for name in sources}
        if not sources:
            return {}
        known = [name for name in cotangents if name in self._makers or name in given]
        ends = [name for name in known if cotangents[name].any()] or known
        with np.errstate(all="ignore"), _blas().limit(limits=self._threads):
            results = self.run(given, (*ends, *sources), sources)
            seeds = [
                (result, cotangents[name])
                for name, result in zip(ends, results, strict=False)
                if isinstance(result, Traced)
            ]
            if not seeds:
                raise NoGradient.because("no output changes smoothly with the input")
            return dict(zip(sources, gradients(seeds, results[len(ends) :]), strict=True))

    def run(
        self, given: Mapping[str, Value], wanted: tuple[str, ...], watched: Collection[str] = ()
    ) -> list[Value]:
        """Compute the `wanted` tensors. The tape records all that follows from those `watched`."""
        values = {name: _watch(v) if name in watched else v for name, v in given.items()}
        for step, spent in self._plan(wanted):
            try:
                results = step.rule(*(self._read(name, values) for name in step.inputs))
            except (NoGradient, MemoryError):
                raise
            except Unsupported as error:
                raise NoGradient.because(f"{step.title} {error}") from error
            except Exception as error:
                why = f"{step.title} does not fit its rule ({reason(error)})"
                raise NoGradient.because(why) from error
            results = results if isinstance(results, tuple) else (results,)
            for name, result in zip(step.outputs, results, strict=False):
                values[name] = _watch(result) if name in watched else result
            for name in spent:
                values.pop(name, None)
        return [self._read(name, values) for name in wanted]

    def _read(self, name: str, values: Mapping[str, Value]) -> Value:
        if not name or name in values:
            return values[name] if name else None
        if name in self._makers:
            raise NoGradient.because(f"{self._makers[name].title} has a result that no rule gives")
        return widened(self._constant(name))

    def _plan(self, wanted: tuple[str, ...]) -> list[tuple[Step, set[str]]]:
        """Give the steps that are needed, each with the tensors that nothing reads after it."""
        if wanted not in self._plans:
            needed, plan = set(wanted), []
            for step in reversed(self._steps):
                if not needed.isdisjoint(filter(None, step.outputs)):
                    plan.append((step, {*step.inputs, *step.outputs} - needed))
                    needed.update(step.inputs)
            self._plans[wanted] = plan[::-1]
        return self._plans[wanted]


def widened(values: np.ndarray) -> np.ndarray:
    """Make narrow floats float32. NumPy is slow in them, and small slopes would be lost."""
    return values.astype(np.float32) if is_narrow_float(values.dtype) else values


def is_narrow_float(dtype: np.dtype) -> bool:
    return dtype.itemsize < 4 and "float" in dtype.name


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _watch(x: Value) -> Traced:
    if isinstance(x, Traced):
        return Traced(x.value, [(x.node, times(None))])
    return Traced(x if x.dtype.kind == "f" else x.astype(np.float32))
