"""What an operation computes, with its attributes and weights, in terms that no runtime owns.

Only a verifier needs this much, so a target works out a form when asked. Campaigns never pay for
them, and `Op` stays small.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from fuzzer.graph.records import Graph, Op

Operands = Sequence[np.ndarray]
"""An operation's operands as one run gave them. Those that are weights are thus known."""
Lengths = tuple[int, ...]
Nudge = Callable[[np.ndarray], np.ndarray]
Kernel = Callable[[Operands], Operands]
"""One operation, run by itself in its own runtime."""


class Unsupported(Exception):
    """An operation, or one of its options, has no form. The text completes 'it ...'."""


class NoForm(Unsupported):
    """An operation is none of the forms, though it may have a rule of its own."""

    def __str__(self) -> str:
        return super().__str__() or "is not an operation that can be bounded"


class RuleMismatch(Unsupported):
    def __str__(self) -> str:
        return "gives other values in its runtime than its rule allows"


@dataclass(frozen=True)
class Elementwise:
    """A function of all its operands, broadcast. `name` is a kind, or a curve such as `atan`."""

    name: str


@dataclass(frozen=True)
class Move:
    """Copies elements and constants into its results. The runtime itself shows where each goes."""

    apply: Kernel
    data: Lengths = (0,)
    """The operands that hold elements, and not shapes or positions."""

    @classmethod
    def of(cls, op: Op, operands: Operands, apply: Kernel) -> "Move":
        return cls(apply, tuple(range(len(operands) if op.kind == "concat" else 1)))


@dataclass(frozen=True)
class Leaky:
    slope: np.ndarray | float
    operand: int = 0


@dataclass(frozen=True)
class Clip:
    low: np.ndarray | float
    high: np.ndarray | float


@dataclass(frozen=True)
class Curve:
    """outer * curve(inner * x + shift) + rectified * relu(x) + offset.

    `name` is that of an `Elementwise`, or "unit clip" for a clip to [0, 1].
    """

    name: str
    inner: float = 1.0
    outer: float = 1.0
    shift: float = 0.0
    offset: float = 0.0
    rectified: float = 0.0

    @classmethod
    def elu(cls, alpha: float = 1.0, scale: float = 1.0, inner: float = 1.0) -> "Curve":
        """scale * x above zero, and scale * alpha * expm1(inner * x) below."""
        if not (alpha * scale and inner > 0):
            raise NoForm("has an alpha that is not positive")
        return cls("elu", inner, scale * alpha, rectified=scale * (1 - alpha * inner))


SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@dataclass(frozen=True)
class Softmax:
    axes: Lengths
    is_log: bool = False
    mask: np.ndarray | float = 0.0
    """It is added to the logits, and may hold minus infinity."""


@dataclass(frozen=True)
class Standardise:
    """Layer, group or RMS normalisation, of each run of `count` elements by its own statistics."""

    count: int
    epsilon: float
    scale: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0
    is_centred: bool = True
    has_stable_variance: bool = True


@dataclass(frozen=True)
class Attend:
    """softmax(scale * queries @ keys.T + mask) @ values, which are the first three operands."""

    scale: float
    mask: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Cell:
    """One direction of a recurrent layer. Weights are [unit of each gate, feature].

    An LSTM's gates are input, forget, cell and output. A GRU's are reset, update and new.
    """

    on_input: np.ndarray
    on_hidden: np.ndarray
    input_bias: np.ndarray
    hidden_bias: np.ndarray
    is_reversed: bool = False
    resets_last: bool = True
    """Whether a GRU's reset gate comes after the product with `on_hidden`."""


@dataclass(frozen=True)
class Recur:
    kind: str
    """"lstm", "gru", or the activation of a plain layer: "tanh" or "relu"."""
    layers: Sequence[Sequence[Cell]]
    states: tuple[int | None, ...]
    """The operands that the hidden state and an LSTM's memory start from; None for zeros."""
    as_steps: Callable[[np.ndarray], np.ndarray]
    """Lays out the first operand as [step, row, feature]."""
    as_results: Kernel
    """Lays out the results. It takes the last layer's [step, direction, row, unit], and then each
    last state as [layer and direction, row, unit]."""


@dataclass(frozen=True)
class Resample:
    """Interpolates its first operand along each axis. The runtime itself shows the weights."""

    apply: Kernel


@dataclass(frozen=True)
class Normalise:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with one of each along `axis`."""

    axis: int
    mean: np.ndarray | float = 0.0
    variance: np.ndarray | float = 1.0
    epsilon: float = 0.0
    scale: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Contract:
    """scale * einsum(equation, first, second) + bias."""

    equation: str
    operands: tuple[int, int] = (0, 1)
    bias: np.ndarray | float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Window:
    size: Lengths
    strides: Lengths
    before: Lengths
    """The padding at the start of each axis. The result's shape implies the rest."""
    dilations: Lengths

    @classmethod
    def same(
        cls, lengths: Lengths, size: Lengths, strides: Lengths, dilations: Lengths
    ) -> "Window":
        """A window padded to keep ceil(length / stride) places, with more at the end if uneven."""
        totals = (
            max((-(-length // stride) - 1) * stride + (each - 1) * dilation + 1 - length, 0)
            for length, each, stride, dilation in zip(
                lengths, size, strides, dilations, strict=True
            )
        )
        return cls(size, strides, tuple(total // 2 for total in totals), dilations)


@dataclass(frozen=True)
class Convolve:
    kernel: np.ndarray
    """[output channel, input channel of its group, *window]"""
    window: Window
    axes: Lengths
    """The batch, channel and spatial axes, in the operand and the result alike."""
    bias: np.ndarray | float = 0.0
    spread: Lengths = ()
    """How far apart the operand's elements are put first, with zeros between them."""
    operand: int = 0

    @classmethod
    def transposed(
        cls, kernel: np.ndarray, groups: int, window: Window, axes: Lengths, bias: Any = 0.0
    ) -> "Convolve":
        """Transpose the convolution that has this kernel and window."""
        grouped = kernel.reshape(groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
        flipped = np.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, kernel.ndim)))
        before = (np.subtract(window.size, 1) * window.dilations - window.before).tolist()
        dense = Window(window.size, (1,) * len(before), tuple(before), window.dilations)
        return cls(flipped, dense, axes, bias, window.strides)


@dataclass(frozen=True)
class Pool:
    how: Literal["max", "sum", "mean"]
    window: Window
    """Over the operand's last axes."""
    shares: np.ndarray | float = 1.0
    """What a mean gives for an operand of ones, which shows its divisor at each border."""

    @classmethod
    def of(
        cls, how: Literal["max", "sum", "mean"], window: Window, x: np.ndarray, run: Kernel
    ) -> "Pool":
        return cls(how, window, run([np.ones_like(x)])[0] if how == "mean" else 1.0)


@dataclass(frozen=True)
class Reduce:
    how: Literal["max", "sum", "mean"]
    axes: Lengths


@dataclass(frozen=True)
class Activated:
    """An operation with an activation fused after it."""

    inner: "Form"
    activation: "Clip | Elementwise"
    """A clip or a ReLU."""


Composite = Curve | Softmax | Standardise | Attend | Recur | Resample
"""The forms that only linear bounds take apart. Intervals have rules of their own for them."""
Form = (
    Elementwise
    | Move
    | Leaky
    | Clip
    | Normalise
    | Contract
    | Convolve
    | Pool
    | Reduce
    | Activated
    | Composite
)
REDUCTIONS: dict[str, Literal["max", "sum", "mean"]] = {
    "reduce_max": "max",
    "max_pool": "max",
    "sum": "sum",
    "mean": "mean",
}
MOVING_KINDS = ("reshape", "concat", "slice", "gather")
_ELEMENTWISE_KINDS = """add sub mul div neg abs relu max min clip sigmoid tanh identity cast exp
    expm1 log log1p sqrt rsqrt reciprocal square squared_difference pow softplus""".split()  # noqa: SIM905
_CURVE_NAMES = "sin cos erf erfc floor ceil sign softsign mish hardswish".split()  # noqa: SIM905
"""Operations with no kind, which every runtime calls the same but for capitals."""


class Attributes:
    """An operation's attributes and options. Any that no rule has read make it unsupported."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        """One that is None counts as not given."""
        self._given = {name: value for name, value in (given or {}).items() if value is not None}
        self._unread = dict.fromkeys(self._given)

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def __getitem__(self, name: str) -> Any:
        self.dismiss(name)
        return self._given[name]

    def get(self, name: str, default: Any = None) -> Any:
        self.dismiss(name)
        return self._given.get(name, default)

    def dismiss(self, *names: str) -> None:
        """Mark attributes as read that cannot change the rule, or that the result's shape shows."""
        for name in names:
            self._unread.pop(name, None)

    def dismiss_all(self) -> None:
        self._unread.clear()

    def require_all_read(self) -> None:
        for name in self._unread:
            raise Unsupported(f"is given {name!r}, which no rule reads")


@dataclass(frozen=True)
class Native:
    """An operation as its runtime has it."""

    name: str
    """In lower case and without underscores."""
    attributes: Attributes = field(default_factory=Attributes)
    run: Kernel = list
    has_stable_variance: bool = True
    """False if a layer norm may compute mean(x * x) - mean(x)**2, which can be negative."""
    is_eager: bool = False
    """Whether Python code can branch on the size of its result, and leave no trace in the graph."""

    @classmethod
    def of(cls, name: str, *rest: Any, **traits: Any) -> "Native":
        return cls(name.lower().replace("_", ""), *rest, **traits)


@runtime_checkable
class HasForms(Protocol):
    """A target whose operations can be lowered to a network.

    One whose `run` adds a batch axis to every tensor is also an `AddsBatchAxis`.
    """

    def form(self, op: Op, values: Mapping[str, np.ndarray]) -> Form:
        """Give an operation's form, or raise `Unsupported`.

        `values` holds every tensor of one run.
        """

    def native(self, op: Op) -> Native:
        """Give an operation as its runtime has it, or raise `Unsupported`."""


@dataclass(frozen=True)
class Rewrite:
    """How a runtime's graph optimiser has changed the way in which one tensor is computed."""

    ops: tuple[Op, ...]
    """As they are written, in order."""
    operands: tuple[str, ...]
    """The varying tensors that both ways start from."""
    written: Callable[[Mapping[str, np.ndarray], Nudge | None], np.ndarray]
    """The tensor from the operands. Every step's operands first go through the nudge, if any."""
    served: Callable[[Mapping[str, np.ndarray]], np.ndarray]
    unknown_kernel: str | None
    """One that the served way uses, and whose rounding no rule covers."""


@runtime_checkable
class Optimises(Protocol):
    """A target whose runtime serves another graph than the one that is written."""

    def digest(self) -> bytes | None:
        """A hash of the weights, the graph and the kind of device; None if there is none."""

    def rewrites(
        self, graph: Graph, values: Mapping[str, np.ndarray], ops: Container[Op]
    ) -> list[Rewrite]:
        """The rewrites that end in one of `ops`.

        `values` holds every tensor of one run of `graph`.
        """


def plain_form(op: Op) -> Form:
    """The form of a kind that has no attributes, and so means the same in every runtime."""
    if op.kind.lower() in _CURVE_NAMES:
        return Elementwise(op.kind.lower())
    if op.kind not in _ELEMENTWISE_KINDS:
        raise NoForm
    return Elementwise(op.kind)


def gelu_form(approximation: str) -> Form:
    if approximation not in ("none", "tanh"):
        raise Unsupported(f"is approximated by {approximation!r}, which no rule knows")
    return Elementwise("gelu" if approximation == "none" else "tanh gelu")


def matmul_equation(first: int, second: int, flips: Sequence[object] = (False, False)) -> str:
    """The einsum of NumPy's matmul for those ranks. Either operand may be transposed first."""
    left, right = (
        f"...{axes[::-1] if flip else axes}" if rank > 1 else "k"
        for rank, axes, flip in zip((first, second), ("ik", "kj"), flips, strict=True)
    )
    rows, columns = "i" if first > 1 else "", "j" if second > 1 else ""
    return f"{left},{right}->...{rows}{columns}"


def explicit_axes(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with `...` written out."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        raise Unsupported("has an equation without '->'")
    terms = operands.split(",")
    spare = "".join(letter for letter in ascii_uppercase if letter not in equation)
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    filled = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, counts, strict=True)]
    return filled, result.replace("...", spare[len(spare) - max(counts) :])
