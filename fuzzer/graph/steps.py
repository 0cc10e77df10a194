"""What a pipeline shows of its steps, which is only which of them is at fault for a row."""

from collections.abc import Sequence
from math import nan
from typing import Any, NamedTuple

from fuzzer.graph.records import Op
from fuzzer.graph.source_lines import source_details
from fuzzer.strict import json_number

NO_STEP = -1
_REPAIR = (
    "Clip or fill in this step's input, so that it has an answer. If such an input cannot occur, "
    "narrow --range or the spec."
)


class StepFault(NamedTuple):
    """One row of the tensor `STEP_FAULT`, or its columns. Steps are given by their numbers."""

    maker: Any = NO_STEP
    """The first step that gave a NaN or an infinity of its own."""
    swallower: Any = NO_STEP
    """The step that took that NaN for a missing value."""
    result: Any = nan

    def described(self, steps: Sequence[Op]) -> tuple[str, dict[str, Any]]:
        """Give the name of the cause, and the details that say what the step did."""
        op = steps[int(self.maker)]
        details = {"operation": op.kind, "layer": op.layer, "result": json_number(self.result)}
        return step_label(op), details | {"repair": _REPAIR} | source_details(op.source)


def step_label(step: Op) -> str:
    return f"{step.kind} in {step.layer}"
