"""The options of the coverage criteria. They are stored with a campaign as JSON."""

import math
from dataclasses import dataclass
from numbers import Real

from fuzzer.errors import InputError, require_whole

SINGLE = ("neuron", "kmnc", "nbc", "snac", "tknc")
PROFILED = ("kmnc", "nbc", "snac")
PAIRED = ("ss", "sv", "vs", "vv", "ds", "dv")
CLUSTERS = "ann"


@dataclass(frozen=True)
class CoverageOptions:
    threshold: float = 0.0
    scaled: bool = False
    """Whether each layer's outputs are scaled to run from 0 to 1 for each input."""
    per_unit: bool = False
    """Whether each cell of a convolution or a sequence is a neuron, and not each channel."""
    sections: int = 100
    top: int = 1
    value_ratio: float | None = None
    value_change: float | None = None
    distance: float = 0.1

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
                above = f" above {least}" * (least > -math.inf)
                raise InputError(f"{option} {value} is not valid. Give a number{above}.")
