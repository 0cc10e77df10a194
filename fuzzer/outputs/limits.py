"""What the measures of embeddings, tokens, generated text and segmentation maps have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from fuzzer.outputs.measures import Gap
from mutators.device import Array, Batch, Device

_SMALL = 1e-6


@dataclass(frozen=True)
class Limits:
    """How far two answers may lie apart. docs/tasks.md gives the reasons for the defaults."""

    cosine: float
    """The loss of it."""
    divergence: float
    """Kullback and Leibler's, in nats."""
    pixels: float
    """The share of the confident ones."""
    labels: float
    """The share of a map that has no scores to show where it is unsure."""
    text: float
    """The share at the end of a text that has no scores."""
    sure: float
    """The lead over the next class, in logits, from which an answer is confident."""

    def with_tolerance(self, most: float) -> "Limits":
        return Limits(most, most, most, most, most, self.sure)


FOR_EXPORTS = Limits(cosine=1e-3, divergence=1e-4, pixels=0, labels=1e-3, text=0, sure=0.01)
FOR_TWINS = Limits(cosine=0.1, divergence=0.25, pixels=0.01, labels=0.05, text=0, sure=1)
FOR_NEARBY_INPUTS = Limits(cosine=0.1, divergence=1, pixels=0.05, labels=0.1, text=0, sure=1)


@dataclass(frozen=True)
class Limited(ABC):
    """A measure under which one `quantity` of each row has to stay within a `limit`."""

    device: Device
    limit: float

    quantity: ClassVar[str]
    takes_stand_in: ClassVar[bool] = False
    """Whether one side's gradients are of use without the other's."""

    @property
    def rule(self) -> str:
        """In words, for the notes at the start of a campaign."""
        return f"within a {self.quantity} of {self.limit:.3g}"

    @abstractmethod
    def gap(self, first: Any, second: Any, restart_noise: Array | None) -> Gap: ...

    def cotangents(
        self, first: Any, second: Any, restart_noise: Array | None
    ) -> tuple[Array, Array] | None:
        return None

    @abstractmethod
    def details(self, first: Any, second: Any) -> dict[str, Any]: ...

    def _quadratic_gap(self, size: Array) -> Gap:
        """Judge a size that grows as the square of a small change."""
        xp = self.device.xp
        excess = xp.sqrt(xp.clip(size, 0.0, None)) - self.limit**0.5
        return Gap(excess, xp.where(excess > 0, size, 0.0), 1 / (abs(size) + _SMALL), size)

    @property
    def _stated(self) -> dict[str, Any]:
        return {"quantity": self.quantity, "tolerance": float(f"{self.limit:.6g}")}


@dataclass(frozen=True, eq=False)
class TaskHead(ABC):
    """A head that knows the measures of its task."""

    name: str
    device: Device

    @property
    def tensors(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    @abstractmethod
    def meaning(self) -> str: ...

    @property
    @abstractmethod
    def form(self) -> object:
        """What has to be equal for another model's head of this type to be compared with it."""

    @abstractmethod
    def read(self, tensors: Batch) -> Any: ...

    @abstractmethod
    def cotangents(self, slope: Array, tensors: Batch) -> Batch: ...

    @abstractmethod
    def measures(self, limits: Limits, is_one_input: bool) -> dict[str, Limited]:
        """Give the measures by what goes wrong. `is_one_input` if both sides are given the same."""

    def leads(self, tensors: Batch) -> Array | None:
        """Give the lead of each decision, if it makes any."""
        return None
