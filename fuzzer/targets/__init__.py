"""A model behind one protocol, with one thin adapter per runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from fuzzer.errors import InputError
from fuzzer.graph import Graph
from fuzzer.inputs import InputSpec
from mutators.device import Batch, Device


class Target(Protocol):
    inputs: list[InputSpec]
    """Empty if the model does not declare them."""
    environment: dict[str, str]
    """The runtime's versions and the options that can change a result."""
    device: Device
    """Whose arrays `run` takes and gives. It always takes NumPy's too."""

    def describe(self, row: Batch) -> Graph:
        """The model's operations on inputs shaped like `row`. It is called once, before `run`."""

    def run(self, batch: Batch, names: tuple[str, ...]) -> Batch:
        """The named tensors. One that is no array of numbers may be left out."""

    def predict(self, row: Batch) -> Batch:
        """The outputs by name, in NumPy, from the call that a user would make with no taps."""


@runtime_checkable
class Differentiable(Protocol):
    """A target that has gradients. Its `run` also knows each tensor's `gradient_name`."""

    def pullback(self, batch: Batch, slopes: Batch) -> Batch:
        """The gradient, at each float input, of the named tensors weighted by `slopes`."""


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    threads: int | None = None
    backend: str | None = None
    """The Keras backend to use, unless the user has chosen one."""
    trust: bool = False
    imports: Sequence[Path] = ()
    """Python files that define custom layers."""

    def wants_gpu(self, present: bool, runtime: str) -> bool:
        if self.device == "gpu" and not present:
            raise InputError(
                f"--device gpu: {runtime} sees no GPU. Install its GPU build, or use --device cpu."
            )
        return present and self.device != "cpu"


def open_target(model: Path | Any, options: Options) -> Target:
    """Import only the runtime that `model` needs: a file, or a Keras model in memory."""
    suffix = model.suffix.lower() if isinstance(model, Path) else ".keras"
    if suffix == ".onnx":
        from fuzzer.targets.onnx import OnnxTarget

        return OnnxTarget(model, options)
    if suffix == ".keras":
        from fuzzer.targets.keras import open_keras

        return open_keras(model, options)
    raise InputError(f"{model} is not a .keras or .onnx file. Save or export the model as one.")
