"""What a proof covers: the shapes that it bounded, on the runtime that it was checked against."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `fuzz status` reads a scope, and loads no model.
    from fuzzer.targets.model import Model
    from mutators.domain import Domain

FALSE_PROOF = (
    "The runtime refuted what had just been proved. That is a fault in modelfuzz, or in your own "
    "oracle if you gave one, so no proof about this model is claimed. Please report it."
)


def cause_of(refusal: Exception) -> str:
    """Give why no oracle can read a model, without the remedy that follows."""
    return str(refusal).partition(". ")[0].rstrip(".")


@dataclass(frozen=True)
class Scope:
    shapes: dict[str, list[int]]
    """Of one input, run by itself."""
    free_axes: dict[str, list[int]]
    """The places in those shapes where the model also takes other sizes, which are not covered."""
    versions: dict[str, str]
    """Of the runtime's libraries."""
    device: str

    @classmethod
    def of(cls, model: "Model", domain: "Domain", *others: "Model") -> "Scope":
        """The `others` are those that the model is compared with."""
        environment = dict(model.target.environment)
        for other in others:
            environment = {**other.target.environment, **environment}
        free = {
            spec.name: [axis for axis, length in enumerate(spec.shape) if length is None]
            for spec in model.target.inputs
        }
        return cls(
            {space.name: list(space.shape) for space in domain.inputs},
            {name: axes for name, axes in free.items() if axes},
            {key: text for key, text in environment.items() if text[:1].isdigit() and "." in text},
            environment.get("device", "cpu"),
        )

    def __str__(self) -> str:
        shapes = " and ".join(f"{name} {shape}" for name, shape in self.shapes.items())
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        sizes = " and no other size" if self.free_axes else ""
        runtime = f"in {versions} " if versions else ""
        return (
            f"The proof covers one input at a time, of shape {shapes}{sizes}, "
            f"{runtime}on the {self.device.upper()}."
        )
