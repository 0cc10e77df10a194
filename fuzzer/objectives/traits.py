"""What an objective declares about itself, before any model is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field

COMPARING_OPTIONS = ("task", "tolerance", "min_margin", "decision_threshold", "length")


@dataclass(frozen=True)
class Traits:
    """The class attribute `traits` of an objective that is built from an `ObjectiveContext`."""

    options: tuple[str, ...] = ()
    """The names of those in `context.options` that it reads. Any other is refused."""
    required: Mapping[str, str] = field(default_factory=dict)
    """The options that it cannot do without, each with what to give for it."""
    compares_outputs: bool = False
    """It compares two answers, so inputs stay near their seeds unless a range is given."""
    compares_twins: bool = False
    """The other models are conversions of the one under test, whose gradients stand for theirs."""
    uses_labels: bool = False
    """A seed has a right answer, so its categories stay as they are and its label is part of it."""
    is_ranked: bool = False
    """The best finding is the one with the largest margin, and not the nearest to its seed."""
    spans_magnitudes: bool = False
    """Its distances are far from linear, and need a line search in place of PGD's fixed steps."""
    takes_restart_noise: bool = False
    """Its `judge` reads `RESTART_NOISE`."""
    judges_finiteness: bool = False
    """It decides for itself which NaNs are faults. In any other, a non-finite output fails."""
    checks_gradients: bool = False
    """It takes `--gradients`."""
    generates_text: bool = False
    """A language model is run in a loop, to continue each input."""
    varies_sizes: bool = False
    """It judges an input by itself, so free axes vary by default. Any other needs `--size`."""
    has_findings: bool = True
    """False if nothing fails it, and its result is the corpus."""


UNDECLARED = Traits(spans_magnitudes=True)


def traits_of(objective: object) -> Traits:
    """Give the traits of an objective or its class, or the default for one that declares none."""
    declared = getattr(objective, "traits", None)
    return declared if isinstance(declared, Traits) else UNDECLARED
