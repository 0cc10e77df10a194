"""Keras 3 models: loading, and what the backends' adapters share."""

import importlib
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import InputError, reason
from fuzzer.inputs import InputSpec
from fuzzer.inputs.code import import_file
from fuzzer.targets import Options, Target
from mutators.device import Batch

Scope = Callable[[str], AbstractContextManager[Any]]


def open_keras(source: Path | Any, options: Options) -> Target:
    if isinstance(source, Path) and not zipfile.is_zipfile(source):
        raise InputError(f"{source} is cut short or is not a Keras 3 file. Save or copy it again.")
    keras = _import_keras(options)
    if keras.backend.backend() == "tensorflow":
        from fuzzer.targets.tensorflow import TensorFlowTarget

        return TensorFlowTarget(lambda: KerasModel(keras, source, options), options)
    if keras.backend.backend() == "jax":
        from fuzzer.targets.jax import JaxTarget

        return JaxTarget(KerasModel(keras, source, options), options)
    raise InputError(
        f"Keras's {keras.backend.backend()} backend is not supported. "
        "Set KERAS_BACKEND to tensorflow or jax."
    )


class KerasModel:
    """A model as a function from named inputs to named outputs."""

    def __init__(self, keras: Any, source: Path | Any, options: Options) -> None:
        self._keras = keras
        self.model = _load(keras, source, options) if isinstance(source, Path) else source
        if not isinstance(self.model, keras.Model):
            raise InputError(
                f"A {type(self.model).__name__} is not a Keras 3 model. "
                "Pass a keras.Model, or the path of a .keras or .onnx file."
            )
        self.version = keras.__version__
        self._structure, self.inputs = self._declared_inputs()
        self._parts: list[tuple[str, Any]] = []

    def build(self, row: Batch) -> None:
        """A subclassed model may make its weights and layers only on its first call."""
        if not self.inputs:
            self.predict(row)
        self._parts = list(self._named_parts(self.model, ""))

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        """Trace the model, with each layer inside a `scope` that `layer_of` can read."""
        values = [inputs[spec.name] for spec in self.inputs] or list(inputs.values())
        if self._structure is not None:
            packed = self._keras.tree.pack_sequence_as(self._structure, values)
        else:
            packed = values[0] if len(values) == 1 else inputs
        with self._scoped(scope):
            result = self.model(packed, training=False)
        leaves = self._keras.tree.flatten_with_path(result)
        names = getattr(self.model, "output_names", None) or []
        if isinstance(result, dict) or len(set(names)) != len(leaves):
            names = ["/".join(map(str, path)) or "output" for path, _ in leaves]
        return {
            name: leaf for name, (_, leaf) in zip(names, leaves, strict=True) if leaf is not None
        }

    def predict(self, row: Batch) -> Batch:
        """The outputs of an eager `model(x)`."""
        ops = self._keras.ops
        outputs = self({name: ops.convert_to_tensor(v) for name, v in row.items()}, nullcontext)
        return {name: ops.convert_to_numpy(values) for name, values in outputs.items()}

    def layer_of(self, scopes: str) -> str:
        marks = re.findall(r"part(\d+)\.", scopes)
        return self._parts[int(marks[-1])][0] if marks else ""

    def _declared_inputs(self) -> tuple[Any, list[InputSpec]]:
        tensors = getattr(self.model, "inputs", None)
        if not tensors:
            return None, []
        structure = tensors[0] if len(tensors) == 1 else list(tensors)
        if not isinstance(self.model, self._keras.Sequential):
            structure = self.model.input
        specs = []
        for path, tensor in self._keras.tree.flatten_with_path(structure):
            name = "/".join(map(str, path)) if isinstance(structure, dict) else tensor.name
            if tensor.dtype == "string" or np.dtype(tensor.dtype).kind not in "fiub":
                raise InputError(
                    f"The model's input {name!r} has dtype {tensor.dtype}. "
                    "Fuzz the part of the model that takes floats or integers."
                )
            specs.append(InputSpec(name, tensor.dtype, tuple(tensor.shape[1:])))
        return structure, specs

    def _named_parts(self, owner: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        """Every layer at any depth, and the bare operations of functional models."""
        layers = owner._flatten_layers(include_self=False, recursive=False)
        for part in dict.fromkeys([*layers, *getattr(owner, "operations", ())]):
            yield prefix + part.name, part
            if isinstance(part, self._keras.Layer):
                yield from self._named_parts(part, f"{prefix}{part.name}/")

    @contextmanager
    def _scoped(self, scope: Scope) -> Iterator[None]:
        def in_scope(call: Callable[..., Any], mark: str) -> Callable[..., Any]:
            @wraps(call)
            def scoped_call(*args: Any, **kwargs: Any) -> Any:
                with scope(mark):
                    return call(*args, **kwargs)

            return scoped_call

        # Through `vars`, so that Keras does not track the change as part of the user's model.
        own_calls = [vars(part).get("call") for _, part in self._parts]
        for number, (_, part) in reversed(list(enumerate(self._parts))):
            vars(part)["call"] = in_scope(part.call, f"part{number}.")
        try:
            yield
        finally:
            for (_, part), call in zip(self._parts, own_calls, strict=True):
                vars(part).pop("call", None)
                vars(part).update({"call": call} if call else {})


def _import_keras(options: Options) -> Any:
    if "keras" in sys.modules:
        return sys.modules["keras"]
    if options.backend:
        os.environ.setdefault("KERAS_BACKEND", options.backend)
    if options.threads:
        os.environ.setdefault("PJRT_NPROC", str(options.threads))  # JAX has no other setting.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with _native_logs_silenced():
            return importlib.import_module("keras")
    except (ImportError, ValueError) as error:
        raise InputError(
            f"Keras cannot start: {reason(error)}. Install its backend, or change KERAS_BACKEND."
        ) from error


@contextmanager
def _native_logs_silenced() -> Iterator[None]:
    """TensorFlow writes to the descriptor itself, before it reads its log level."""
    saved = os.dup(2)
    with Path(os.devnull).open("w") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _load(keras: Any, path: Path, options: Options) -> Any:
    custom = {
        name: value
        for file in options.imports
        for name, value in vars(import_file(file)).items()
        if callable(value) and not getattr(value, "__module__", "keras.").startswith("keras.")
    }
    try:
        return keras.saving.load_model(path, custom, compile=False, safe_mode=not options.trust)
    except Exception as error:
        text = str(error)
        if "enable_unsafe_deserialization" in text or "safe_mode=False" in text:
            problem = (
                "would run Python code stored in it (a Lambda layer). If you trust it, add --trust"
            )
        elif missing := re.search(r"Could not locate (?:class|function) '(.+?)'", text):
            problem = f"uses the custom {missing[1]!r}. Name its file with --import FILE.py"
        else:
            problem = f"cannot be loaded: {reason(error)}. Save it again with Keras 3"
        raise InputError(f"{path} {problem}.") from error
