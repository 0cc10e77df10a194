"""The options of the objectives. Each objective declares which of them it takes."""

import builtins
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Annotated, ClassVar

from fuzzer.errors import InputError, require_whole, unknown_name
from fuzzer.options import Option, option_group
from fuzzer.options.shared import DecisionThreshold

TASKS = (
    *("classification", "multilabel", "regression", "detection"),
    *("embedding", "tokens", "generation", "segmentation"),
)
DEFAULT_LENGTH = 32
REPEATS_RULE, WORDS_RULE = RULES = "repeats", "block-list"
_MOST_LAPS = 360


@option_group
class PlainObjectiveOptions:
    """The objectives' options that are stored as they are given."""

    title: ClassVar = "What counts as a failure"

    task: Annotated[
        str | None,
        Option("NAME", f"What the outputs mean: {', '.join(TASKS)}. Default: by the model."),
    ] = None
    tolerance: Annotated[
        float | None, Option("T", "How far numbers may differ. Default: by the seeds.")
    ] = None
    min_margin: Annotated[
        float | None, Option("M", "The least confidence that fails, in logits.")
    ] = None
    decision_threshold: DecisionThreshold = None
    sweep: Annotated[int | None, Option("LAPS", "Tabulate failures as the transform grows.")] = None
    rule: Annotated[
        str | None, Option("NAME", "The one rule of text: repeats or block-list. Default: both.")
    ] = None
    length: Annotated[
        int | None, Option("N", f"The tokens to generate. Default: {DEFAULT_LENGTH}.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ObjectiveOptions(PlainObjectiveOptions):
    """What an objective is given. Files are held by their content, except models and code."""

    against: Sequence[str] = ()
    target: str | None = None
    relation: Sequence[str] = ()
    block_list: Sequence[str] = ()
    vocabulary: Sequence[str] = ()
    condition: str | None = None
    property: str | None = None
    output_names: Sequence[str] = ()
    """What the spec calls the outputs."""

    @builtins.property
    def given(self) -> list[str]:
        """The names of the options that are set."""
        values = ((each.name, getattr(self, each.name)) for each in fields(self))
        # A NumPy number cannot be compared with an empty list.
        return [n for n, value in values if isinstance(value, Real) or value not in (None, (), [])]

    @builtins.property
    def blocked_words(self) -> Sequence[str]:
        """The block list, if its rule applies."""
        return () if self.rule == REPEATS_RULE else self.block_list

    def check(self) -> None:
        if self.rule not in (None, *RULES):
            raise unknown_name("rule", str(self.rule), RULES)
        if self.rule == WORDS_RULE and not self.block_list:
            raise InputError(f"--rule {WORDS_RULE} has no words to look for. Give --block-list.")
        if self.task not in (None, *TASKS):
            raise unknown_name("task", str(self.task), TASKS)
        for option, value in (("--tolerance", self.tolerance), ("--min-margin", self.min_margin)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise InputError(f"{option} {value} is not valid. Give a number from 0 up.")
        require_whole("--sweep", self.sweep, 1, _MOST_LAPS)
        require_whole("--length", self.length, 1, 4096)
