"""A model behind one protocol, with one thin adapter per runtime."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from fuzzer.errors import InputError, require_whole, unknown_name
from fuzzer.graph import Graph
from fuzzer.inputs import ANY_PARAMETER, InputSpec
from fuzzer.processes import Limits
from fuzzer.targets.gpu_use import GpuUse, Share
from fuzzer.targets.growth import Growth
from mutators.device import Batch, Device
from mutators.domain import Domain

Scope = Callable[[str], AbstractContextManager[Any]]
CLASSIFICATION, MULTILABEL, REGRESSION = "classification", "multilabel", "regression"
EMBEDDING, SEGMENTATION, DETECTION = "embedding", "segmentation", "detection"
TOKENS, GENERATION = "tokens", "generation"
LOGITS, CLASS_INDEX, ONE_HOT = "logits", "class index", "one-hot"
DEVICES = ("auto", "cpu", "gpu")
PRECISIONS = ("float16", "bfloat16", "autocast")
RAISED = "(raised)"
"""Beside a batch's tensors, if a row failed to run: 0 for each that ran, else its kind of error."""
FURTHER = "(further fields)"
"""An output that sums whatever a function's records hold beyond the fields of the first."""
GIVEN_TOKENS = "(given tokens)"
"""An output of a target that tokenises for itself: the token at each position, or -1 at padding."""
GENERATED, LEADS = "generated", "(token margins)"
"""The outputs of a target that generates: each token that it wrote, or -1 after the end; and by how
many logits that token led the next best, which is NaN if the scores were."""


@dataclass(frozen=True)
class Isolation:
    """How to run a target in a `Sandbox`."""

    reopen: Callable[[], "Target"]
    limits: Limits


@dataclass(frozen=True)
class Traits:
    channels_first: bool = False
    """The layout for pictures, where the inputs do not show it."""
    layers_channels_first: bool = False
    """Whether the tensors inside the model have their channels before their other axes."""
    has_precisions: bool = False
    """Whether the adapter can run the model in each of `PRECISIONS`."""
    is_quantized: bool = False
    """Whether it has tensors in 8 bits that its graph shows as floats."""
    may_be_trees: bool = False
    """Whether proofs should read it as a tree ensemble, and not as a network."""
    output_per_label: bool = False
    """Whether several outputs mean several labels, each with its own scores."""
    classes: Sequence[Any] = ()
    """What the columns of a classifier's output stand for."""
    task: str | None = None
    """One of the names that `--task` takes, if the model says what it was trained for."""
    decode: Callable[[Sequence[int]], str] | None = None
    """Turns token ids into text, for a target that has a tokenizer."""
    score_form: str | None = None
    """`LOGITS`, `CLASS_INDEX` or `ONE_HOT`, if a classifier says that it gives no probabilities."""
    threshold: float | None = None
    """The score from which a classifier of two picks the second, if it has one of its own."""
    decisions: Mapping[str, str] = field(default_factory=dict)
    """For an output of scores, the one that the adapter adds for the classes that are picked."""
    texts: frozenset[str] = frozenset()
    """The outputs that are strings, which `fuzzer.targets.texts` turns into numbers."""
    unread: Sequence[str] = ()
    """The outputs that the adapter cannot read."""
    unread_labels: Sequence[str] = ()
    """Those among them that are strings or whole numbers, and so cannot be NaN."""
    fixes_noise: bool = False
    """Whether the model draws random numbers, and the adapter makes each call draw the same."""
    derives_gradients: bool = False
    """Whether its gradients are not its runtime's own, and so only serve to steer."""
    has_fast_path: bool = False
    """Whether it is known to run other code when it is served than when it is watched."""
    companions: Sequence[str] = ()
    """Other files that hold part of the model, relative to its folder."""
    largest_batch: int | None = None
    takes_frames: bool = True
    """False for a text pipeline, to which a table's only column is given as strings."""
    parameters: Sequence[str] = (ANY_PARAMETER,)
    """The names under which a model that declares no inputs takes arrays."""
    isolation: Isolation | None = None
    """Set by the target's owner, if the model is to run in a process of its own."""


class Target(Protocol):
    inputs: list[InputSpec]
    """Empty if the model does not declare them."""
    environment: dict[str, str]
    """The `runtime` by name, its versions, and the options that can change a result."""
    device: Device
    """Whose arrays `run` takes and gives. It always takes NumPy's too."""
    traits: Traits
    """What it learns of the outputs may join these in `describe`."""

    def describe(self, row: Batch) -> Graph:
        """The model's operations on inputs shaped like `row`. It is called before `run`."""

    def run(self, batch: Batch, names: tuple[str, ...], as_written: bool) -> Batch:
        """Compute the named tensors. One that is no array of numbers may be left out.

        Unless `as_written`, the runtime may rewrite the graph for speed, which can hide a NaN.
        """

    def predict(self, row: Batch) -> Batch:
        """The outputs by name, in NumPy, from the call that a user would make with no taps."""


@runtime_checkable
class Differentiable(Protocol):
    """A target that has gradients.

    Unless it `derives_gradients`, its `run` also knows each tensor's `gradient_name`.
    """

    def pullback(self, batch: Batch, cotangents: Batch) -> Batch:
        """The gradient, at each float input, of the named tensors weighted by `cotangents`."""


@runtime_checkable
class DifferentiableInside(Protocol):
    """A target that has gradients at its inner tensors too, such as the vectors of its tokens."""

    def pullback_to(self, batch: Batch, cotangents: Batch, tensors: tuple[str, ...]) -> Batch:
        """Like `pullback`, but give the gradient at each of the `tensors`."""


@runtime_checkable
class TakesObjects(Protocol):
    """A target that is given strings and data frames, as the domain presents them."""

    def use_domain(self, domain: Domain) -> None: ...


class Conversion(NamedTuple):
    twin: Any
    """A file or an object."""
    recipe: str


@runtime_checkable
class Preprocessing(Protocol):
    """A target that prepares the inputs of another, which runs the network."""

    inner: Target

    def network_inputs(self, batch: Batch) -> Batch: ...

    def network_of(self, original: Any) -> Any:
        """Give the file or the object that `inner` runs, for the model's own."""


@runtime_checkable
class Quantizable(Protocol):
    """A target whose framework can convert the model to int8."""

    def to_int8(self, original: Any, sample: Batch, folder: Path) -> Conversion:
        """Convert `original`, the model's path or object, with `sample` for calibration.

        A twin that is a file is written in `folder`.
        """


@runtime_checkable
class TracesServedCall(Protocol):
    """A target that can blame a layer in the call that a user makes, where it cannot tap."""

    def first_non_finite_layer(self, row: Batch) -> tuple[str, str] | None:
        """Give the name and the class of the first layer whose output is not finite."""


@runtime_checkable
class AddsBatchAxis(Protocol):
    """A target whose `run` gives each tensor a batch axis that it lacks in the runtime."""

    def native_shapes(self) -> dict[str, tuple[int, ...]]:
        """Give each tensor's shape in the runtime."""


class Traceable(Protocol):
    """A model that TensorFlow, JAX or PyTorch can watch as it is called."""

    inputs: list[InputSpec]
    environment: dict[str, str]

    def build(self, row: Batch) -> None: ...

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        """The named outputs. Each layer runs inside a `scope` whose name `layer_of` can read."""

    def layer_of(self, scopes: str) -> str: ...


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    threads: int | None = None
    backend: str | None = None
    """The Keras backend to use, unless the user has chosen one."""
    trust: bool = False
    imports: Sequence[Path] = ()
    """Python files that define custom layers and classes."""
    gradients: bool = False
    """Whether the loss matters, and with it the terms that layers add."""
    precision: str | None = None
    opens_bodies: bool = False
    """Whether the graph is to show what happens inside library operations and loops."""
    reads_text: bool = False
    """Whether a function's strings are outputs too, as rows of code points."""
    signature: str | None = None
    """Which function of a TFLite file or a SavedModel to run, if not its default."""
    task: str | None = None
    length: int | None = None
    """`--task` and `--length`, which decide what a model with a processor computes."""
    original: Path | None = None
    """For a compared model, the folder that holds the processor of the model under test."""
    growth: Growth | None = None
    """The layers whose weights are searched too, if the runtime can."""
    gpu: GpuUse = field(default_factory=GpuUse, compare=False)

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise unknown_name("device", self.device, DEVICES)
        require_whole("--threads", self.threads, 1, 1024)

    @property
    def on_cpu(self) -> "Options":
        return replace(self, device="cpu")

    def wants_gpu(self, present: bool, runtime: str) -> bool:
        if self.device == "gpu" and not present:
            raise InputError(f"--device gpu: {runtime} has no GPU to use here. Use --device cpu.")
        self.gpu.is_required |= self.device == "gpu"
        return present and self.device != "cpu" and self.gpu.take(Share.MODEL)

    def wants_step_on_gpu(self, on_gpu: bool) -> bool:
        """Whether a runtime that can keep its batches on the GPU should do so."""
        return on_gpu and self.gpu.take(Share.STEP)

    def environment(self, on_gpu: bool, **versions: str) -> dict[str, str]:
        return versions | {
            "device": "gpu" if on_gpu else "cpu",
            "threads": str(self.threads or "all"),
            **({"precision": self.precision} if self.precision else {}),
        }

    def require_trust(self, path: Path | str, why: str) -> None:
        if not self.trust:
            raise InputError(
                f"{path} {why}, which can run any code. If you trust the file, add --trust."
            )


def as_given(name: str) -> str:
    """The name under which a run shows one of its own inputs."""
    return f"(given) {name}"


def gpu_facts(name: str, tf32: str) -> dict[str, str]:
    """Describe a GPU for the environment. `tf32` is where float32 may be rounded to it."""
    is_barred = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
    return {"gpu": name, "tf32": tf32 if tf32 and not is_barred else "off"}


def named_leaves(result: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays in nested dicts, dataclasses, tuples and lists, named by their paths."""
    if isinstance(result, tuple) and hasattr(result, "_asdict"):
        result = result._asdict()
    if is_dataclass(result) and not isinstance(result, Mapping):
        result = {each.name: getattr(result, each.name) for each in fields(result)}
    if isinstance(result, Mapping | tuple | list):
        for key, value in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from named_leaves(value, f"{name}/{key}" if name else str(key))
    elif result is not None:
        yield name or "output", result
