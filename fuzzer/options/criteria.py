"""The options of the coverage criteria. They are stored with a campaign as JSON."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, ClassVar

from fuzzer.errors import InputError, require_whole
from fuzzer.options import Option, option_group
from fuzzer.options.types import Data

SINGLE = ("neuron", "kmnc", "nbc", "snac", "tknc")
PROFILED = ("kmnc", "nbc", "snac")
PAIRED = ("ss", "sv", "vs", "vv", "ds", "dv")
CLUSTERS = "ann"


Profile = Annotated[Data | None, Option("PATH", "Inputs that set each neuron's usual range.")]


@option_group
class CriterionOptions:
    title: ClassVar = "Coverage"

    scaled: Annotated[
        bool, Option("", "Scale each layer to 0..1 per input, as DeepXplore does.")
    ] = False
    per_unit: Annotated[bool, Option("", "A neuron is each element, not each channel.")] = False
    sections: Annotated[int, Option("K", "Of a neuron's usual range, for kmnc.")] = 100
    top: Annotated[int, Option("K", "The strongest neurons of a layer, for tknc.")] = 1
    value_ratio: Annotated[float | None, Option("R", "MC/DC's value change. Default: 2.")] = None
    value_change: Annotated[float | None, Option("A", "The same, as an amount.")] = None
    distance: Annotated[float, Option("D", "How near a layer stays, for ds and dv.")] = 0.1


@dataclass(frozen=True, kw_only=True)
class CoverageOptions(CriterionOptions):
    """What a criterion is given. In `run`, the threshold is one only when a criterion guides."""

    threshold: Annotated[float, Option("T", "What a neuron must exceed.")] = 0.0

    def __post_init__(self) -> None:
        require_whole("--sections", self.sections, 1, 100_000)
        require_whole("--top", self.top, 1)
        if self.value_ratio is not None and self.value_change is not None:
            raise InputError("--value-ratio and --value-change are both given. Choose one.")
        for option, value, least in (
            ("--threshold", self.threshold, -math.inf),
            ("--value-ratio", self.value_ratio, 1),
            ("--value-change", self.value_change, 0),
            ("--distance", self.distance, 0),
        ):
            if value is not None and not (isinstance(value, Real) and least < value < math.inf):
                above = f" above {least}" if least > -math.inf else ""
                raise InputError(f"{option} {value} is not valid. Give a number{above}.")
