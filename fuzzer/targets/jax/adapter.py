"""Keras on JAX: a small interpreter over the model's jaxpr, which can tap any value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import prod
from typing import Any

import jax
import numpy as np

from fuzzer.graph import Graph, Op, gradient_source
from fuzzer.graph.bodies import INSIDE, risky_names, with_bodies
from fuzzer.graph.forms import Form, Native, Operands
from fuzzer.graph.kinds import kinds_by_native_name
from fuzzer.graph.records import Conditions
from fuzzer.graph.source_lines import SourceLine, calling_line, is_runtime
from fuzzer.targets import Options, Traceable, Traits, gpu_facts
from fuzzer.targets.jax import compat
from fuzzer.targets.jax.bodies import open_body
from fuzzer.targets.jax.forms import equation_form, equation_native, leaky_form
from fuzzer.targets.jax.startup import configure_jax
from mutators.device import HOST, Batch, JaxDevice, padded_length, row_count, take_rows

_KINDS = kinds_by_native_name(
    exp="exp", expm1="expm1", sinh="sinh", cosh="cosh", log="log", log1p="log1p", div="div",
    mod="rem", sqrt="sqrt", rsqrt="rsqrt", pow="pow integer_pow", acos="acos", asin="asin",
    atanh="atanh", acosh="acosh", atan2="atan2", gamma="lgamma digamma", add="add add_any",
    sub="sub", mul="mul", neg="neg", abs="abs", square="square",
    linear="dot_general conv_general_dilated", sum="reduce_sum cumsum reduce_window_sum",
    relu="relu", softplus="softplus", sigmoid="logistic", tanh="tanh", max="max", min="min",
    reduce_max="reduce_max", reduce_min="reduce_min", max_pool="reduce_window_max",
    compare="eq ne lt le gt ge", identity="copy copy_p stop_gradient",
    cast="convert_element_type", reshape="reshape squeeze transpose broadcast_in_dim rev",
    concat="concatenate", slice="slice dynamic_slice split", gather="gather", where="select_n",
    is_finite="is_finite", logical_and="and", logical_or="or", logic="not xor",
    random="random_bits", erfinv="erf_inv", product="cumprod reduce_prod", cholesky="cholesky",
    solve="triangular_solve custom_linear_solve", det="_det", slogdet="_slogdet_lu", svd="svd",
    eigh="eigh", qr="qr",
)  # fmt: skip
_RISKY = risky_names(_KINDS) - {"integer_pow"}
# Compiling a small model for one more batch size costs more than thousands of spare rows.
_FEW_SIZES, _SMALL_MODEL = (1, 8, 32), 1 << 20


@dataclass(frozen=True)
class _Step:
    equation: Any
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scopes: str
    source: SourceLine | None


def find_gpu() -> Any | None:
    configure_jax()
    return next((device for device in jax.devices() if device.platform == "gpu"), None)


class JaxTarget:
    """Traces the model for one row, and maps it over the batch.

    A jaxpr's values differ between batch sizes, and taps need stable names. The model is compiled
    apart from mutators and objectives, so that no rewrite across them can hide a NaN.
    """

    traits = Traits()

    def __init__(self, model: Traceable, options: Options) -> None:
        gpu = find_gpu()
        on_gpu = options.wants_gpu(gpu is not None, "JAX")
        self._place = gpu if on_gpu else jax.devices("cpu")[0]
        # On the CPU, NumPy mutates faster than JAX does.
        self.device = JaxDevice(self._place) if options.wants_step_on_gpu(on_gpu) else HOST
        self._model, self._opens_bodies = model, options.opens_bodies
        self.inputs = [replace(spec, batch=None) for spec in model.inputs]
        versions = {**model.environment, "backend": "jax", "jax": jax.__version__}
        if gpu and on_gpu:
            precision = str(jax.config.jax_default_matmul_precision).lower()
            is_exact = precision in ("highest", "float32", "f32_f32_f32")
            versions |= gpu_facts(gpu.device_kind, "" if is_exact else "matmul and conv")
        self.environment = options.environment(on_gpu, **versions)

    def describe(self, row: Batch) -> Graph:
        self._model.build(row)
        self._steps: list[_Step] = []
        self._steps_beside: list[_Step] = []
        self._branches: list[str] = []
        self._weights: dict[str, Any] = {}
        self._literals: dict[str, Any] = {}
        self._names = (f"v{number}" for number in count())
        self._functions: dict[Any, Any] = {}
        trace = jax.make_jaxpr(
            lambda inputs: self._model(inputs, jax.named_scope), return_shape=True
        )
        closed, shapes = trace(row)
        # JAX flattens a dict in the order of its keys.
        inputs = {name: next(self._names) for name in sorted(row)}
        results = self._inline(closed, list(inputs.values()), self._steps)
        outputs = dict(zip(sorted(shapes), results, strict=True))
        self._equations = {self._op(step): step.equation for step in self._steps}
        self._graph = Graph(tuple(self._equations), inputs, outputs)
        if self._opens_bodies:
            pairs = zip(self._graph.ops, self._steps, strict=True)
            bodies = {op: self._body(step, op.outputs[0], ()) for op, step in pairs if op.outputs}
            self._graph = with_bodies(self._graph, bodies, self._branches)
        values = (each for step in self._steps for each in step.equation.outvars)
        is_small = sum(prod(each.aval.shape) for each in values) < _SMALL_MODEL
        self._few_sizes = _FEW_SIZES if is_small else ()
        return self._graph

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        sources = {name: source for name in names if (source := gradient_source(name))}
        taps = tuple(gradient_source(name) or name for name in names)

        def tapped(weights: Batch, row: Batch, cotangents: Batch) -> Batch:
            values = self._interpret(weights, row, taps, {}, taps)
            found = {name: values[tap] for name, tap in zip(names, taps, strict=True)}
            if sources:

                def loss(offsets: Batch) -> Any:
                    shifted = self._interpret(weights, row, (), offsets)
                    return sum((shifted[name].sum() for name in self._graph.loss_terms), 0.0)

                gradients = jax.grad(loss)(
                    {tap: jax.numpy.zeros_like(values[tap]) for tap in sources.values()}
                )
                found |= {name: gradients[tap] for name, tap in sources.items()}
            return {name: _without_batch_axis(v) for name, v in found.items() if _is_numbers(v)}

        return self._call(names, tapped, batch, {})

    def predict(self, row: Batch) -> Batch:
        with jax.default_device(self._place):
            return jax.device_get(self._model(row, nullcontext))

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        def pulled(weights: Batch, row: Batch, cotangents: Batch) -> Batch:
            def weighted(floats: Batch) -> Any:
                return _weighted(
                    self._interpret(weights, row | floats, (), {}, cotangents), cotangents
                )

            return jax.grad(weighted)({n: v for n, v in row.items() if v.dtype.kind == "f"})

        return self._call(frozenset(cotangents), pulled, batch, cotangents)

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        def pulled(weights: Batch, row: Batch, cotangents: Batch) -> Batch:
            def weighted(offsets: Batch) -> Any:
                return _weighted(self._interpret(weights, row, (), offsets, cotangents), cotangents)

            values = self._interpret(weights, row, (), {})
            found = jax.grad(weighted)({n: jax.numpy.zeros_like(values[n]) for n in tensors})
            return {name: _without_batch_axis(each) for name, each in found.items()}

        return self._call((frozenset(cotangents), tensors), pulled, batch, cotangents)

    def native_shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            name: variable.aval.shape
            for step in (*self._steps, *self._steps_beside)
            for names, variables in (
                (step.inputs, step.equation.invars),
                (step.outputs, step.equation.outvars),
            )
            for name, variable in zip(names, variables, strict=False)
        }

    def native(self, op: Op) -> Native:
        return equation_native(op, self._equations[op], partial(_run_alone, self._equations[op]))

    def form(self, op: Op, values: Mapping[str, np.ndarray]) -> Form:
        equation = self._equations[op]
        test = self._graph.producers.get(op.inputs[0]) if op.kind == "where" else None
        is_leaky = test and self._equations[test].primitive.name in ("ge", "gt")
        if is_leaky and (leaky := leaky_form(op, self._graph, values)):
            return leaky
        operands = [values[name] for name in op.inputs]
        return equation_form(op, equation, operands, partial(_run_alone, equation))

    def _call(
        self, key: Any, per_row: Callable[..., Batch], batch: Batch, cotangents: Batch
    ) -> Batch:
        if key not in self._functions:
            self._functions[key] = jax.jit(jax.vmap(per_row, in_axes=(None, 0, 0)))
        rows = row_count(batch)
        length = next((n for n in self._few_sizes if n >= rows), padded_length(rows))
        if padded := length > rows:
            repeated = np.resize(np.arange(rows), length)
            batch, cotangents = take_rows(batch, repeated), take_rows(cotangents, repeated)
        with jax.default_device(self._place):
            results = self._functions[key](self._weights, batch, cotangents)
        if self.device.is_host:  # Unless it waits first, a failed allocation aborts the process.
            results = jax.device_get(jax.block_until_ready(results))
        return take_rows(results, slice(rows)) if padded else results

    def _interpret(
        self,
        weights: Batch,
        row: Batch,
        taps: Sequence[str],
        offsets: Batch,
        wanted: Iterable[str] = (),
    ) -> Batch:
        """Every value of the model, with `offsets` added so that gradients can be taken there.

        Of the values in bodies, it has only those that lead to the `wanted`.
        """
        values = self._literals | weights
        barred = {*taps}

        def store(name: str, value: Any) -> None:
            if name in barred and _is_numbers(value):  # XLA would rewrite even a value it returns.
                value = jax.lax.optimization_barrier(value)
            values[name] = value + offsets[name] if name in offsets else value

        for name, value in row.items():
            store(self._graph.inputs[name], value[None])
        for step in (*self._steps, *self._leading_to(wanted)):
            results = compat.evaluate(step.equation, [values[name] for name in step.inputs])
            for name, value in zip(step.outputs, results, strict=True):
                store(name, value)
        return values

    def _inline(
        self,
        closed: Any,
        arguments: Sequence[str],
        steps: list[_Step],
        scopes: str = "",
        caller: SourceLine | None = None,
    ) -> list[str]:
        """Append a jaxpr's equations, with those of the calls in it, and name its results."""
        jaxpr, constants = compat.opened(closed)
        # JAX traces its own functions once, so their stacks are those of their first callers.
        is_cached = caller and is_runtime(compat.file_of(closed))
        names = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, constants, strict=True):
            names[variable] = next(self._names)
            self._weights[names[variable]] = jax.device_put(value, self._place)

        def name_of(atom: Any) -> str:
            return (
                self._literal(atom.val, atom.aval.dtype) if compat.is_literal(atom) else names[atom]
            )

        for equation in jaxpr.eqns:
            inputs = tuple(map(name_of, equation.invars))
            inside = f"{scopes}/{compat.scopes_of(equation)}"
            source = caller if is_cached else calling_line(compat.stack_of(equation))
            if (body := compat.call_body(equation)) is not None:
                outputs = self._inline(body, inputs, steps, inside, source)
            else:
                outputs = [next(self._names) for _ in equation.outvars]
                steps.append(_Step(equation, inputs, tuple(outputs), inside, source))
            names.update(zip(equation.outvars, outputs, strict=True))
        return list(map(name_of, jaxpr.outvars))

    def _body(self, host: _Step, path: str, outer: Conditions) -> list[Op]:
        """Add the steps inside a loop or a conditional, if any can fail, and record them."""
        inside = (e for body in compat.bodies_of(host.equation) for e in compat.equations_in(body))
        if not any(compat.native_name(each) in _RISKY for each in inside):
            return []
        ops: list[Op] = []

        def inline(closed: Any, arguments: Sequence[str], part: str, when: Conditions) -> list[str]:
            steps: list[_Step] = []
            results = self._inline(closed, arguments, steps, caller=host.source)
            for number, step in enumerate(steps):
                place = f"{path}{INSIDE}{part}:{number}"
                self._steps_beside.append(step)
                ops.append(replace(self._op(step), layer=place, when=(*outer, *when)))
                ops.extend(self._body(step, place, (*outer, *when)))
            return results

        self._branches += host.inputs[:1] if host.equation.primitive.name == "cond" else ()
        open_body(host.equation, host.inputs, inline, self._literal)
        return ops

    def _leading_to(self, wanted: Iterable[str]) -> list[_Step]:
        needed, steps = set(wanted), []
        for step in reversed(self._steps_beside):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        return steps[::-1]

    def _literal(self, value: Any, dtype: Any) -> str:
        name = next(self._names)
        self._literals[name] = np.asarray(value, dtype)
        return name

    def _op(self, step: _Step) -> Op:
        native, inputs, params = (
            compat.native_name(step.equation),
            step.inputs,
            step.equation.params,
        )
        kind = _KINDS.get(native, native)
        if native == "integer_pow":
            inputs += (self._literal(params["y"], np.float32),)
        elif kind == "where":
            kind, inputs = (
                (kind, (inputs[0], inputs[2], inputs[1])) if len(inputs) == 3 else (native, inputs)
            )
        elif kind == "cast" and params["new_dtype"] == np.float16:
            kind = "to_float16"
        return Op(kind, self._model.layer_of(step.scopes), inputs, step.outputs, step.source)


def _run_alone(equation: Any, operands: Operands) -> Operands:
    return jax.device_get(compat.evaluate(equation, list(operands)))


def _is_numbers(value: Any) -> bool:
    return not jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)


def _weighted(values: Batch, cotangents: Batch) -> Any:
    return sum(
        (values[name].ravel() * cotangents[name].ravel().conj()).sum().real for name in cotangents
    )


def _without_batch_axis(value: Any) -> Any:
    return value[0] if value.shape[:1] == (1,) else value
