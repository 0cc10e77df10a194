"""A target whose tensors all have one row per input, whatever the model does with its batch."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from functools import cache, cached_property, partial
from itertools import chain
from math import prod

import numpy as np

from fuzzer.errors import InputError, ModelError, as_input_error, reason
from fuzzer.gradients import NoGradient
from fuzzer.graph import Graph, Op, TensorInfo
from fuzzer.graph.softmax import fuse_stable_softmax, logits
from fuzzer.graph.summaries import OUTLINE, Summary
from fuzzer.processes import ProcessFailure
from fuzzer.targets import (
    FURTHER,
    RAISED,
    AddsBatchAxis,
    Differentiable,
    DifferentiableInside,
    TakesObjects,
    Target,
)
from fuzzer.targets.agreement import has_floats
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.exhaustion import shortage
from fuzzer.targets.opaque import PythonCode
from fuzzer.targets.pairing import Pairing
from fuzzer.targets.probing import first_reduction, probe_batching, probe_rows, repeats
from fuzzer.targets.raising import Presume, error_number, mark_errors
from fuzzer.targets.raising_values import RaisingValues
from fuzzer.targets.rows import BatchAxes, NotBatched
from fuzzer.targets.runner import HoldsMemory, Runner, Summarising
from fuzzer.targets.sandbox import Sandbox
from mutators.device import HOST, Array, Batch, row_count, spread_rows, take_rows
from mutators.domain import Domain

_SEEDS_TRIED, _USUAL_ROWS = 32, 4
_FEWEST_PRESUMED = 4
_PROBED = ("batched", "takes_batches", "mixes_rows", "repeats", "is_random", "has_gradients")
_BACKWARD_BYTES = 1 << 28  # Of the activations that one backward pass on the host may keep.


class Model:
    def __init__(
        self,
        target: Target,
        seeds: Batch,
        name: str,
        domain: Domain,
        *,
        on_host: bool = False,
        pairing: Pairing | None = None,
        like: "Model | None" = None,
    ) -> None:
        """`on_host` keeps arrays in NumPy, even if the target could keep them on its device.

        It is not probed for what it does with batches, if it is known to be `like` another.
        """
        declared = [] if isinstance(target, TakesObjects) else target.inputs
        if not pairing and any(spec.name not in seeds for spec in declared):
            pairing = Pairing(domain, declared, name)  # Keras renames an input when it is copied.
        self.target, self.name, self.pairing, self.domain = target, name, pairing, domain
        self.device = HOST if on_host or domain.needs_host else target.device
        if isinstance(target, TakesObjects):
            target.use_domain(domain)
        self._resolved: dict[tuple[str, ...], tuple[str, ...]] = {}
        self.errors: dict[int, ModelError] = {}
        """The last error of each kind that a row has raised, by its value in `RAISED`."""
        self.presumption: Presume | None = None
        """While it is set, `attempt` does not isolate every row that raises."""
        self._runner, self.sandbox = Runner(target, pairing), None
        if isolation := target.traits.isolation:
            self._runner = self.sandbox = Sandbox(target, isolation, pairing, domain, name)
            self.device = HOST
        with as_input_error(
            f"{name} fails on the first seed", "Check the seeds' shape and values."
        ):
            self.info = self._describe_first_that_runs(seeds)
        self.graph: Graph = fuse_stable_softmax(self.graph, self.info)
        self._axes = BatchAxes(self.graph, self.info)
        self.outputs = [name for name, tensor in self.graph.outputs.items() if tensor in self.info]
        """Those that can be read."""
        tried = spread_rows(row_count(seeds), _SEEDS_TRIED)
        self.samples = take_rows(seeds, tried) if len(tried) < row_count(seeds) else seeds
        self.allows_batches = all(spec.batch is None for spec in declared)
        """Whether a user may give it any number of rows, for all that it declares."""
        self.batched = False
        """Whether it is searched in batches. If not, it is given one row at a time."""
        self.takes_batches = True
        """Whether users can serve it in batches, so that what fails in one is a finding."""
        self._owes_rows = False
        self.gradient_obstacle = ""
        """Why gradients could not be derived, once they have been asked for."""
        if like:
            vars(self).update({key: value for key, value in vars(like).items() if key in _PROBED})
            few = take_rows(self.samples, slice(_USUAL_ROWS))
            usual = self.attempt(few, self.outputs)
        else:
            rows, usual = probe_rows(self)
            self.repeats = repeats(self, rows, usual)
            """Whether the same call gives the same answer."""
            self.is_random = self.graph.is_random or target.traits.fixes_noise or not self.repeats
            self._settle_batching(rows, usual)
        self.usual_outputs = self.device.fetch_batch(usual)
        """What it gives for a few seeds, on the host."""
        if isinstance(target, HoldsMemory):
            target.release_memory(self.activation_bytes)

    def sibling(self, target: Target, name: str, seeds: Batch, domain: Domain) -> "Model":
        """The same model opened in another way, which takes the same batches."""
        return Model(target, seeds, name, domain, on_host=self.device.is_host, pairing=self.pairing)

    def resized(self, seeds: Batch, domain: Domain) -> "Model":
        """The same model for inputs of another size, on the runtime that is already loaded."""
        target, pairing = copy(self.target), self.pairing
        return Model(target, seeds, self.name, domain, on_host=True, pairing=pairing, like=self)

    @cached_property
    def has_gradients(self) -> bool:
        """Whether gradients can be taken.

        Some operations have none, even in a runtime that does.
        """
        return isinstance(self.target, Differentiable) and self._can_pull_back(())

    def has_gradients_at(self, tensors: Iterable[str]) -> bool:
        """Whether `pullback_to` works for these. Each call tries it."""
        return isinstance(self.target, DifferentiableInside) and self._can_pull_back(tuple(tensors))

    def _can_pull_back(self, tensors: tuple[str, ...]) -> bool:
        ends = [t for t in self.graph.outputs.values() if t in self.info and self.info[t].is_float]
        try:
            ones = {t: np.ones((1, *self.row_shape(t)), self.info[t].dtype) for t in ends}
            wide = {t: v.astype(np.float32) if v.itemsize < 4 else v for t, v in ones.items()}
            self._pullback(self.row, self.device.put_batch(wide), tensors)
        except NoGradient as error:
            self.gradient_obstacle = str(error)
            return False
        except Exception:
            return False
        return True

    def forgo_gradients(self) -> None:
        """Do without gradients, since probing for them takes as long as loading the model."""
        self.has_gradients = False

    def expect_batches_like(self, reference: "Model") -> None:
        """Count it as a fault if this model fails on a batch that the `reference` takes."""
        has_same_outputs = len(self.outputs) <= len(reference.outputs)
        if reference.batched and self.allows_batches and has_same_outputs and not self.batched:
            self.takes_batches = self._owes_rows = True
            self.mixes_rows |= RAISED in self.serve(probe_rows(self)[0])

    def give_rows_the_same_noise(self) -> None:
        """Run a model that samples one row at a time, as each row of a batch draws its own."""
        if self.is_random and self.repeats:
            self.batched = self.takes_batches = False

    @cached_property
    def activations(self) -> int:
        """How many numbers the model computes for one input."""
        return sum(
            prod(info.shape) for name, info in self.info.items() if name in self.graph.varying
        )

    @cached_property
    def activation_bytes(self) -> int:
        return self.bytes_of(self.graph.varying)

    def bytes_of(self, tensors: Iterable[str]) -> int:
        """How much memory some tensors take for one input."""
        known = (self.info[tensor] for tensor in set(tensors) if tensor in self.info)
        return sum(prod(info.shape) * info.dtype.itemsize for info in known)

    @cached_property
    def first_to_mix_rows(self) -> Op | None:
        """The first operation whose result is one for the whole batch, such as a scale."""
        with suppress(ModelError):
            pair = self._runner.survey(joined_rows([self.row, self.row]), self.graph)
            return first_reduction(self.graph, self.info, pair)
        return None

    def row_shape(self, name: str) -> tuple[int, ...]:
        shape = self.info[self.graph.resolve(name)].shape
        return shape[1:] if shape[:1] == (1,) else shape

    def is_number(self, output: str) -> bool:
        """Whether an output is neither text nor one that its adapter has added."""
        traits = self.target.traits
        return output not in (FURTHER, *traits.texts, *traits.decisions.values())

    def run(self, batch: Batch, names: Iterable[str], as_written: bool = False) -> Batch:
        """Compute outputs, layers or tensors by name. Floats come back at least 32 bits wide."""
        found = self.attempt(batch, names, as_written)
        if errors := [n for n in np.unique(found.pop(RAISED, 0)).tolist() if n in self.errors]:
            raise InputError(self._failure(self.errors[errors[0]], row_count(batch)))
        return found

    def attempt(self, batch: Batch, names: Iterable[str], as_written: bool = False) -> Batch:
        """`run`, but rows that raise or kill the model get a stand-in, and a mark in `RAISED`."""
        work = partial(self._run, as_written=as_written)
        presume = self.presumption if row_count(batch) >= _FEWEST_PRESUMED else None
        return self._guarded(work, batch, names, presume=presume)

    @cached_property
    def raising_values(self) -> RaisingValues:
        def errors(batch: Batch) -> np.ndarray:
            found = self._guarded(partial(self._run, as_written=False), batch, self.outputs)
            return found.get(RAISED, np.zeros(row_count(batch), int))

        return RaisingValues(self.domain, self.samples, errors)

    def attempt_among(self, batch: Batch, others: Batch, names: Iterable[str]) -> Batch:
        """`attempt` each row in a call of its own, as the first of a batch that `others` fill."""

        def work(batch: Batch, tensors: tuple[str, ...]) -> Batch:
            rows = (take_rows(batch, slice(row, row + 1)) for row in range(row_count(batch)))
            calls = (joined_rows([row, others]) if others else row for row in rows)
            try:
                found = [take_rows(self._call(call, tensors, False), slice(1)) for call in calls]
            except NotBatched:
                raise _rows_lost() from None
            return joined_rows(found)

        return self._guarded(work, batch, names, is_served=True)

    def serve(self, batch: Batch) -> Batch:
        """`attempt` the outputs as a user would get them: with no taps, and in one call if the
        model takes a batch. If that call raises, every row is marked."""

        def work(batch: Batch, tensors: tuple[str, ...]) -> Batch:
            if self.takes_batches:
                with suppress(NotBatched):
                    return self._call(batch, tensors, False)
                if self._owes_rows:
                    raise _rows_lost()
            return self._run(batch, tensors, False)

        return self._guarded(work, batch, self.outputs, is_served=True, halves=False)

    def without_raising(self, batch: Batch) -> Batch:
        """Put a row that is known to run in place of each that does not run alone."""
        marks = np.zeros(row_count(batch), bool)
        for row in np.flatnonzero(self.attempt(batch, self.outputs).get(RAISED, 0)).tolist():
            marks[row] = RAISED in self.attempt(take_rows(batch, [row]), self.outputs)
        places = np.where(marks, -1, np.arange(row_count(batch)))
        return take_rows(joined_rows([batch, self.row]), places)

    def values_as_written(self, row: Batch) -> dict[str, np.ndarray]:
        """Every tensor for one row, in the shape and dtype that it has in its runtime."""
        shapes = {name: info.shape for name, info in self.info.items()}
        if isinstance(self.target, AddsBatchAxis):
            shapes |= self.target.native_shapes()
        return {
            name: np.array(self.device.fetch(values), self.info[name].dtype).reshape(shapes[name])
            for name, values in self._run(row, tuple(self.info), True).items()
        }

    def predict(self, row: Batch) -> Batch:
        """The outputs of the call that a user would make."""
        return self._runner.predict(row)

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        """The gradient at each float input. It is zero for a batch that raises."""
        return self.pullback_to(batch, cotangents, ())

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: Iterable[str]) -> Batch:
        """`pullback` to inner tensors, or with none to the inputs."""
        xp, tensors = self.device.xp, tuple(tensors)
        try:
            return self._pullback(batch, cotangents, tensors)
        except (ModelError, ProcessFailure):
            if tensors:
                shapes = {name: (row_count(batch), *self.row_shape(name)) for name in tensors}
                return self.device.put_batch({n: np.zeros(s, "f") for n, s in shapes.items()})
            return {name: xp.zeros_like(rows) for name, rows in batch.items() if has_floats(rows)}

    def _pullback(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        rows, most = row_count(batch), max(1, _BACKWARD_BYTES // max(self.activation_bytes, 1))
        most = 1 if not self.batched else most if self.target.device.is_host else rows
        if rows > most:
            parts = [slice(row, row + most) for row in range(0, rows, most)]
            pieces = ((take_rows(batch, s), take_rows(cotangents, s)) for s in parts)
            return joined_rows([self.pullback_to(*piece, tensors) for piece in pieces])
        native = {self.graph.resolve(name): cotangent for name, cotangent in cotangents.items()}
        native = {name: self._axes.as_native(name, cotangent) for name, cotangent in native.items()}
        if not tensors:
            return {n: self._settled(g) for n, g in self._runner.pullback(batch, native).items()}
        found = self._runner.pullback_to(batch, native, tensors)
        return {
            name: self._axes.as_rows(name, self._settled(found[name]), rows) for name in tensors
        }

    def _guarded(
        self,
        work: Callable[..., Batch],
        batch: Batch,
        names: Iterable[str],
        is_served: bool = False,
        halves: bool = True,
        presume: Presume | None = None,
    ) -> Batch:
        """Do `work(batch, tensors)`, and mark the rows that raise or kill the model."""
        names = tuple(names)
        if names not in self._resolved:
            self._resolved[names] = tuple(
                n if Summary.named(n) else self.graph.resolve(n) for n in names
            )
        tensors = tuple(dict.fromkeys(self._resolved[names]))
        blank = cache(lambda: self._run(self.row, tensors, False))

        def stand_in(error: ModelError, rows: Batch) -> Batch:
            if not (is_served or error_number(error) in self.errors or self._raises(rows)):
                raise error  # Only as it is watched, so the input is not to blame.
            self.errors[error_number(error)] = error
            return take_rows(blank(), np.zeros(row_count(rows), int))

        marked = partial(
            mark_errors, partial(work, tensors=tensors), stand_in, halves, presume=presume
        )
        try:
            found = self.sandbox.survive(marked, batch) if self.sandbox else marked(batch)
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._failure(error, row_count(batch))) from error
        marks = found[RAISED]
        for row, failure in self.sandbox.failures.items() if self.sandbox else ():
            marks[row] = failure.number
        named = {n: found[tensor] for n, tensor in zip(names, self._resolved[names], strict=True)}
        return named | {RAISED: marks} if marks.any() else named

    def _raises(self, row: Batch) -> bool:
        try:
            self._runner.predict(row)
        except ModelError:
            return True
        return not self.graph.ops  # Nothing was watched, so this model raises at random.

    def _run(self, batch: Batch, tensors: tuple[str, ...], as_written: bool) -> Batch:
        rows = row_count(batch)
        if rows > 1 and not self.batched:
            return joined_rows(
                [
                    self._run(take_rows(batch, slice(i, i + 1)), tensors, as_written)
                    for i in range(rows)
                ]
            )
        try:
            return self._call(batch, tensors, as_written)
        except NotBatched:
            self.batched = False
            return self._run(batch, tensors, as_written)

    def _call(self, batch: Batch, tensors: tuple[str, ...], as_written: bool) -> Batch:
        found, rows = self._runner.run(batch, tensors, as_written), row_count(batch)
        return {name: self._axes.as_rows(name, self._settled(v), rows) for name, v in found.items()}

    def _failure(self, error: Exception, rows: int) -> str:
        if words := shortage(error):
            return (
                f"{self.name} ran out of memory on a batch of {rows:,}: {words}. "
                "Free some, or give a smaller --batch-size."
            )
        return (
            f"{self.name} raised an error on an input in the domain: {reason(error)}. "
            "If that input is not valid, narrow --range or use --freeze."
        )

    def _describe_first_that_runs(self, seeds: Batch) -> dict[str, TensorInfo]:
        """Set `row` and the graphs, and survey the tensors. If all seeds raise, the first does."""
        errors = []
        rows = (take_rows(seeds, [n]) for n in range(min(row_count(seeds), _SEEDS_TRIED)))
        for row in chain(filter(self._runner.accepts, rows), [take_rows(seeds, [0])]):
            self.row = row
            try:
                self.written_graph = self._runner.describe(self.row)
                """Before pruning, and before any softmax is fused, which is done by its looks."""
                self.graph = graph = self.written_graph.pruned()
                if graph.ops and graph.varying.isdisjoint(graph.outputs.values()):
                    raise InputError(
                        f"{self.name} has no numeric output that depends on its input. "
                        "Export it again."
                    )
                return self._runner.survey(self.row, graph)
            except ModelError as error:
                errors.append(error)
        raise errors[0]

    def _settled(self, values: Array) -> Array:
        values = self.target.device.fetch(values) if self.device.is_host else values
        is_narrow = str(values.dtype).endswith("float16")
        return self.device.cast(values, "float32") if is_narrow else values

    def _settle_batching(self, rows: Batch, usual: Batch) -> None:
        is_refused, keeps_answers = probe_batching(self, rows, usual)
        if not (keeps_answers or is_refused) and self._runner.has_fixed_batch:
            raise InputError(
                f"{self.name} mixes the rows of its fixed batch, so the whole batch is one input. "
                "Give seeds with one more axis: each seed a full batch."
            )
        self.batched = keeps_answers and self._has_rows_inside(rows)
        # A network may have a fixed batch built into a reshape. A function has to take any.
        is_excused = is_refused and not isinstance(self.target, PythonCode)
        self.takes_batches = self.allows_batches and not is_excused
        self.mixes_rows = self.takes_batches and not keeps_answers

    def _has_rows_inside(self, rows: Batch) -> bool:
        """Whether the outputs and their logits have a row for each input."""
        ends = dict.fromkeys([*self.graph.outputs.values(), *logits(self.graph)])
        names = tuple(tensor for tensor in ends if tensor in self.info)
        if self._axes.have_shown_rows(names):
            return True
        if outlines := isinstance(self.target, Summarising):
            names = tuple(Summary(OUTLINE, tensor).name for tensor in names)
        try:
            # An optimised graph with taps would need a copy of the weights.
            self._call(rows, names, as_written=outlines)
        except (NotBatched, ModelError, ProcessFailure):
            return False
        return True


def _rows_lost() -> ModelError:
    return ModelError("rows are lost", "an output does not have one row for each input")
