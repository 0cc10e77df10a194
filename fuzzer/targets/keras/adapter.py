"""A Keras 2 or Keras 3 model, as a function that its backend can trace."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph.records import ADDED_LOSS
from fuzzer.inputs import InputSpec
from fuzzer.processes.settings import undo_on_return
from fuzzer.targets import (
    CLASSIFICATION,
    REGRESSION,
    Options,
    Scope,
    Target,
    Traceable,
    named_leaves,
)
from fuzzer.targets.keras import compat
from fuzzer.targets.keras.growth import Growing
from fuzzer.targets.keras.precision import rebuilt
from mutators.device import Batch

_LONGEST_UNROLLED = 256
_LOSSES = {
    CLASSIFICATION: r"crossentropy|hinge|\bbce\b",
    REGRESSION: r"mean_?squared|mean_?absolute|\bm[sa]e\b|huber|log_?cosh|poisson",
}


def open_keras(keras: Any, load: Callable[[], Any], loss: Any, options: Options) -> Target:
    """Open a Keras model on its backend.

    `load` runs once the backend has its threads and its device. `loss` is what the model was
    compiled with, in any form that names it.
    """
    target = _on_backend(keras, load, options)
    tasks = [task for task, names in _LOSSES.items() if re.search(names, str(loss).lower())]
    task = tasks[0] if len(tasks) == 1 else None
    target.traits = replace(target.traits, task=task, has_precisions=True)
    return target


def _on_backend(keras: Any, load: Callable[[], Any], options: Options) -> Target:
    backend = keras.backend.backend()

    def traceable(place: Callable[[], Any] = nullcontext) -> Traceable:
        model = KerasModel(keras, load(), options, place)
        return Growing(keras, model, options.growth) if options.growth else model

    if backend == "tensorflow":
        from fuzzer.targets.tensorflow.adapter import TensorFlowTarget

        return TensorFlowTarget(traceable, options)
    if backend == "jax":
        from fuzzer.targets.jax.adapter import JaxTarget

        return JaxTarget(traceable(), options)
    if backend == "torch":
        from fuzzer.targets.torch.adapter import TorchTarget

        def placed(device: Any) -> Traceable:
            with keras.device(str(device)):
                return traceable(partial(keras.device, str(device)))

        return TorchTarget(placed, options, channels_first=False)
    raise InputError(
        f"The {backend} backend is not supported. Set KERAS_BACKEND to tensorflow, jax or torch."
    )


def is_keras_own(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).split(".")[0] in ("keras", "tf_keras")


class KerasModel:
    def __init__(
        self, keras: Any, model: Any, options: Options, place: Callable[[], Any] = nullcontext
    ) -> None:
        """Outside `place`, Keras on PyTorch would move every tensor to a GPU, if there is one."""
        self._place = place
        self._keras, self._original, self._with_losses = keras, model, options.gradients
        self.model = model = rebuilt(keras, model, options) if options.precision else model
        self._is_keras_3 = compat.is_keras_3(keras)
        self.environment = {"runtime": "keras", "keras": keras.__version__}
        self.parts = list(self._named_parts(model, ""))
        self._structure, self.inputs = self._declared_inputs()
        if not self._is_keras_3:  # Keras 2 has no stateless call.
            for state in self._states():
                undo_on_return(state.assign, state.numpy())

    def build(self, row: Batch) -> None:
        """Make the weights and layers, which a subclassed model does only on its first call."""
        with self._place():
            self._make_weights(row)

    def _make_weights(self, row: Batch) -> None:
        if not self.inputs:
            self.model(self._packed(row), training=False)
            self.parts = list(self._named_parts(self.model, ""))
        if self.model is not self._original:
            self._original(self._packed(row), training=False)
            self.model.set_weights(self._original.get_weights())
            compat.refresh_constants(self.model)

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        with self._place():
            return self._outputs(inputs, scope)

    def _outputs(self, inputs: Batch, scope: Scope) -> Batch:
        with self._scoped(scope), self._unrolled(inputs), self._without_memory() as state:
            result = self.model(self._packed(inputs), training=False)
        outputs = dict(named_leaves(result))
        names = getattr(self.model, "output_names", None) or []
        if not isinstance(result, dict) and len(set(names)) == len(outputs):
            outputs = dict(zip(names, outputs.values(), strict=True))
        if self._with_losses and state and state.losses:
            outputs[ADDED_LOSS] = sum(map(self._keras.ops.sum, state.losses))
        return outputs

    def layer_of(self, scopes: str) -> str:
        marks = re.findall(r"part(\d+)\.", scopes)
        return self.parts[int(marks[-1])][0] if marks else ""

    def _packed(self, inputs: Batch) -> Any:
        """The inputs in the list or dict that the model was built with."""
        if self._is_keras_3:
            inputs = {name: self._keras.ops.convert_to_tensor(v) for name, v in inputs.items()}
        values = iter([inputs[spec.name] for spec in self.inputs] or inputs.values())

        def like(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: like(value) for key, value in part.items()}
            return list(map(like, part)) if isinstance(part, list | tuple) else next(values)

        return like(self._structure if self.inputs else inputs if len(inputs) > 1 else None)

    def _states(self) -> list[Any]:
        layers = (part for _, part in self.parts if getattr(part, "stateful", False))
        return [leaf for each in layers for _, leaf in named_leaves(getattr(each, "states", None))]

    def _without_memory(self) -> Any:
        """Zero the layers' states, so that no input reaches the next through them."""
        states = self._states()
        if self._is_keras_3:
            zeros = [(state, self._keras.ops.zeros(state.shape, state.dtype)) for state in states]
            return self._keras.StatelessScope(zeros, collect_losses=self._with_losses)
        for state in states:
            state.assign(np.zeros(state.shape, state.dtype.name))
        return nullcontext()

    @contextmanager
    def _unrolled(self, inputs: Batch) -> Iterator[None]:
        """Unroll custom RNN cells, as a loop hides operations. Keras's own have no risky ones."""
        is_short = all(tuple(each.shape)[1:2] <= (_LONGEST_UNROLLED,) for each in inputs.values())
        with ExitStack() as undo:
            for _, part in self.parts if is_short else ():
                cell = getattr(part, "cell", None)
                if hasattr(part, "unroll") and not is_keras_own(type(cell)):
                    undo.enter_context(compat.patched(part, "unroll", True))
            yield

    def _declared_inputs(self) -> tuple[Any, list[InputSpec]]:
        tensors = getattr(self.model, "inputs", None)
        if not tensors:
            return None, []
        structure = tensors[0] if len(tensors) == 1 else list(tensors)
        if not isinstance(self.model, self._keras.Sequential):
            structure = self.model.input
        specs = []
        for path, tensor in named_leaves(structure):
            name = path if isinstance(structure, dict) else tensor.name
            dtype = getattr(tensor.dtype, "name", tensor.dtype)
            if dtype == "string" or np.dtype(dtype).kind not in "fiub":
                raise InputError(
                    f"The model's input {name!r} has dtype {dtype}. Call the model from a function "
                    "and name that as FILE.py:NAME, or fuzz the part that takes numbers."
                )
            specs.append(InputSpec(name, dtype, tuple(tensor.shape[1:]), tensor.shape[0]))
        return structure, specs

    def _named_parts(self, owner: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        """Every layer at any depth, and the bare operations of functional models."""
        for part in compat.parts_of(owner):
            yield prefix + part.name, part
            if isinstance(part, self._keras.layers.Layer):
                yield from self._named_parts(part, f"{prefix}{part.name}/")

    @contextmanager
    def _scoped(self, scope: Scope) -> Iterator[None]:
        def in_scope(call: Callable[..., Any], mark: str) -> Callable[..., Any]:
            @wraps(call)
            def scoped_call(*args: Any, **kwargs: Any) -> Any:
                with scope(mark):
                    return call(*args, **kwargs)

            return scoped_call

        with ExitStack() as undo:
            for number, (_, part) in reversed(list(enumerate(self.parts))):
                scoped_call = in_scope(part.call, f"part{number}.")
                undo.enter_context(compat.patched(part, "call", scoped_call))
            yield
