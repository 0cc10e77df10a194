"""A target whose tensors all have one row per input, whatever the model does with its batch."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error, reason
from fuzzer.graph import TensorInfo, gradient_source
from fuzzer.graph.softmax import fuse_stable_softmax, logits
from fuzzer.targets import Differentiable, TakesObjects, Target
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.exhaustion import shortage
from fuzzer.targets.pairing import Pairing, channels_first
from fuzzer.targets.runner import Runner
from fuzzer.targets.sandbox import Sandbox
from mutators.device import HOST, Array, Batch, namespace, row_count, take_rows
from mutators.domain import Domain

_SEEDS_PROBED = 4
_SEEDS_TRIED = 32


class _NotBatched(Exception):
    """A tensor does not grow with the batch, so it mixes rows or has a shape of its own."""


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
    ) -> None:
        """`on_host` keeps arrays in NumPy, even if the target could keep them on its device."""
        declared = [] if isinstance(target, TakesObjects) else target.inputs
        if not pairing and any(spec.name not in seeds for spec in declared):
            pairing = Pairing(domain, declared, name)  # Keras renames an input when it is copied.
        self.target, self.name, self._pairing = target, name, pairing
        self.device = HOST if on_host or domain.needs_host else target.device
        if isinstance(target, TakesObjects):
            target.use_domain(domain)
        self._resolved: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._batch_axes: dict[str, int] = {}
        self._runner, self.sandbox = Runner(target, pairing), None
        if hasattr(target, "isolation"):
            self._runner = self.sandbox = Sandbox(target, pairing, domain, name)
            self.device = HOST
        self.row = self._first_that_runs(seeds)
        with as_input_error(
            f"{name} fails on the first seed", "Check the seeds' shape and values."
        ):
            self.written_graph = self._runner.describe(self.row)
            """Before pruning, and before any softmax is fused, which is done by its looks."""
            self.graph = self.written_graph.pruned()
            if self.graph.varying.isdisjoint(self.graph.outputs.values()):
                raise InputError(
                    f"{name} has no numeric output that depends on its input. Export it again."
                )
            tensors = self._runner.run(self.row, self.graph.tensors, True)
        self.info = {n: self._describe(n, target.device.fetch(v)) for n, v in tensors.items()}
        self.graph = fuse_stable_softmax(self.graph, self.info)
        self.batched = self._keeps_rows_apart(seeds)

    def sibling(self, target: Target, name: str, seeds: Batch, domain: Domain) -> "Model":
        """The same model opened in another way, which takes the same batches."""
        return Model(
            target, seeds, name, domain, on_host=self.device.is_host, pairing=self._pairing
        )

    @cached_property
    def has_gradients(self) -> bool:
        """Some operations have none, even in a runtime that does."""
        if not isinstance(self.target, Differentiable):
            return False
        outputs = [
            t for t in self.graph.outputs.values() if t in self.info and self.info[t].is_float
        ]
        try:
            self.pullback(self.row, self.run(self.row, outputs))
        except Exception:
            return False
        return True

    def forgo_gradients(self) -> None:
        """Finding out whether there are any takes as long as loading the model."""
        self.has_gradients = False

    @cached_property
    def fingerprint(self) -> str:
        """Tells whether a model that has no file is the same: by its graph, or else its answers."""
        facts: list[Any] = [op.kind for op in self.graph.ops]
        facts += [(info.shape, info.span) for info in self.info.values()]
        if not self.graph.ops:
            facts += [values.tolist() for values in self.predict(self.row).values()]
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    @cached_property
    def activations(self) -> int:
        """How many numbers the model computes for one input."""
        return sum(
            prod(info.shape) for name, info in self.info.items() if name in self.graph.varying
        )

    def run(self, batch: Batch, names: Iterable[str], as_written: bool = False) -> Batch:
        """Outputs, layers or tensors by name. Floats come back at least 32 bits wide."""
        names = tuple(names)
        if names not in self._resolved:
            self._resolved[names] = tuple(map(self.graph.resolve, names))
        tensors = self._resolved[names]
        try:
            found = self._surviving(batch, tuple(dict.fromkeys(tensors)), as_written)
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._failure(error, row_count(batch))) from error
        return {name: found[tensor] for name, tensor in zip(names, tensors, strict=True)}

    def run_among(self, batch: Batch, others: Batch, names: Iterable[str]) -> Batch:
        """Each row in a call of its own, as the first of a batch that `others` fill."""
        names = tuple(names)
        if self.sandbox and others:
            tensors = tuple(dict.fromkeys(map(self.graph.resolve, names)))
            alone = partial(self._run, tensors=tensors, as_written=False)
            others = self.sandbox.harmless(alone, others)
        work = partial(self._run_among, others, {name: self.graph.resolve(name) for name in names})
        return self.sandbox.survive(work, batch) if self.sandbox else work(batch)

    def _run_among(self, others: Batch, tensors: dict[str, str], batch: Batch) -> Batch:
        results = []
        for row in range(row_count(batch)):
            rows = joined_rows([take_rows(batch, slice(row, row + 1)), *[others] * bool(others)])
            found = self._runner.run(rows, tuple(dict.fromkeys(tensors.values())), False)
            found = {
                t: self._as_rows(t, self._settled(v), row_count(rows)) for t, v in found.items()
            }
            results.append({name: found[tensor][:1] for name, tensor in tensors.items()})
        return joined_rows(results)

    def values_as_written(self, row: Batch) -> dict[str, np.ndarray]:
        """Every tensor for one row, in the shape and dtype that it has in its runtime."""
        shapes = {name: info.shape for name, info in self.info.items()}
        shapes |= getattr(self.target, "native_shapes", {})
        return {
            name: np.array(self.device.fetch(values), self.info[name].dtype).reshape(shapes[name])
            for name, values in self._run(row, tuple(self.info), True).items()
        }

    def predict(self, row: Batch) -> Batch:
        """The outputs of the call that a user would make."""
        return self._runner.predict(row)

    def error(self, row: Batch) -> Exception | None:
        """What the model raises for this input, if its exceptions are findings."""
        return self._runner.error(row)

    def pullback(self, batch: Batch, slopes: Batch) -> Batch:
        rows = row_count(batch)
        if rows > 1 and not self.batched:
            singles = [slice(row, row + 1) for row in range(rows)]
            return joined_rows(
                [self.pullback(take_rows(batch, s), take_rows(slopes, s)) for s in singles]
            )
        native = {self.graph.resolve(name): slope for name, slope in slopes.items()}
        native = {name: self._as_native(name, slope) for name, slope in native.items()}
        return {name: self._settled(g) for name, g in self._runner.pullback(batch, native).items()}

    def _surviving(self, batch: Batch, tensors: tuple[str, ...], as_written: bool) -> Batch:
        work = partial(self._run, tensors=tensors, as_written=as_written)
        return self.sandbox.survive(work, batch) if self.sandbox else work(batch)

    def _run(self, batch: Batch, tensors: tuple[str, ...], as_written: bool) -> Batch:
        rows = row_count(batch)
        if rows > 1 and not self.batched:
            return joined_rows(
                [
                    self._run(take_rows(batch, slice(i, i + 1)), tensors, as_written)
                    for i in range(rows)
                ]
            )
        found = self._runner.run(batch, tensors, as_written)
        try:
            return {name: self._as_rows(name, self._settled(v), rows) for name, v in found.items()}
        except _NotBatched:
            self.batched = False
            return self._run(batch, tensors, as_written)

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

    def _first_that_runs(self, seeds: Batch) -> Batch:
        rows = (take_rows(seeds, [n]) for n in range(min(row_count(seeds), _SEEDS_TRIED)))
        return next(filter(self._runner.accepts, rows), None) or take_rows(seeds, [0])

    def _settled(self, values: Array) -> Array:
        values = self.target.device.fetch(values) if self.device.is_host else values
        is_narrow = str(values.dtype).endswith("float16")
        return self.device.cast(values, "float32") if is_narrow else values

    def _as_rows(self, name: str, values: Array, rows: int) -> Array:
        """Move the batch to the front from whichever axis holds it, alone or merged."""
        xp = namespace(values)
        if rows == 1:
            return values if values.shape[:1] == (1,) else values[None]
        tensor = gradient_source(name) or name
        alone = self.info[tensor].shape
        row_shape = alone[1:] if alone[:1] == (1,) else alone
        for axis, length in enumerate(alone):
            if values.shape == (*alone[:axis], rows * length, *alone[axis + 1 :]):
                self._batch_axes[tensor] = axis
                if axis > 0:
                    values = xp.moveaxis(
                        values.reshape(*alone[:axis], rows, *alone[axis:]), axis, 0
                    )
                return values.reshape(rows, *row_shape)
        if values.shape != alone or tensor in self.graph.varying:
            raise _NotBatched
        return xp.broadcast_to(values.reshape(row_shape), (rows, *row_shape))

    def _as_native(self, tensor: str, values: Array) -> Array:
        """The inverse of `_as_rows`, for a tensor that has been run."""
        rows, alone = len(values), self.info[tensor].shape
        if rows == 1:
            return values.reshape(alone)
        axis = self._batch_axes[tensor]
        values = namespace(values).moveaxis(values.reshape(rows, *alone), 0, axis)
        return values.reshape(*alone[:axis], -1, *alone[axis + 1 :])

    def _describe(self, name: str, values: np.ndarray) -> TensorInfo:
        span = None
        if name not in self.graph.varying and values.size and values.dtype.kind != "c":
            span = float(values.min()), float(values.max())
        return TensorInfo(values.dtype, values.shape, span)

    def _keeps_rows_apart(self, seeds: Batch) -> bool:
        """Whether the model takes a batch, and gives each row what it gives that row alone."""
        ends = dict.fromkeys([*self.graph.outputs.values(), *logits(self.graph)])
        outputs = tuple(tensor for tensor in ends if tensor in self.info)
        sample = take_rows(seeds, np.linspace(0, row_count(seeds) - 1, _SEEDS_PROBED).astype(int))
        self.batched = False
        alone = self.run(sample, outputs)
        self.batched = True
        try:
            together = self._surviving(sample, outputs, False)
        except Exception:  # A fixed batch size, declared or built into a reshape.
            return False
        fetch = self.device.fetch
        # A model that samples gives each row of a batch other noise.
        same = self.graph.is_random or all(
            _close(fetch(alone[t]), fetch(together[t])) for t in outputs
        )
        if not same and self._runner.has_fixed_batch:
            raise InputError(
                f"{self.name} mixes the rows of its fixed batch, so the whole batch is one input. "
                "Give seeds with one more axis: each seed a full batch."
            )
        return self.batched and same


def adapted(target: Target, seeds: Batch, name: str, domain: Domain, on_host: bool = True) -> Model:
    """A model that takes the batches of a domain which was made for another."""
    declared = [] if isinstance(target, TakesObjects) else target.inputs
    # A PyTorch module declares nothing, and most likely wants its channels first.
    if not declared and target.traits.channels_first:
        with suppress(InputError):
            guess = Pairing(domain, list(map(channels_first, domain.inputs)), name)
            return Model(target, seeds, name, domain, on_host=on_host, pairing=guess)
    pairing = Pairing(domain, declared, name) if declared else None
    return Model(target, seeds, name, domain, on_host=on_host, pairing=pairing)


def share_a_device(models: Sequence[Model]) -> None:
    """Models that take the same batches take NumPy's, unless all have one library's."""
    if len({type(model.device) for model in models}) > 1:
        for model in models:
            model.device = HOST


def _close(left: np.ndarray, right: np.ndarray) -> bool:
    scale = np.abs(left[np.isfinite(left)].astype(float)).max(initial=0)
    return left.shape == right.shape and np.allclose(left, right, 0, 0.02 * scale, equal_nan=True)
