"""What an objective is built from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np

from fuzzer.criteria.coverage import CriterionCoverage
from fuzzer.inputs.sizes import Sizes
from fuzzer.objectives import Run
from fuzzer.options.objective import ObjectiveOptions
from fuzzer.targets import RAISED
from fuzzer.targets.accuracy import sampled_seeds
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.model import Model
from fuzzer.targets.sandbox import Sandbox
from mutators.device import Batch, row_count, spread_rows, take_rows
from mutators.domain import Domain

T = TypeVar("T")
_OUTPUT_NUMBERS = 1 << 25  # Of all the sampled seeds together.
_FEW = 8
_SAMPLED = "sampled seeds"


@dataclass(frozen=True)
class ObjectiveContext:
    """The models, the seeds and the options of one campaign."""

    model: Model
    domain: Domain
    seeds: Batch
    labels: np.ndarray | None
    options: ObjectiveOptions
    batch_size: int
    gradients: bool = False
    others: Sequence[Model] = ()
    """The models of `--against`."""
    gauge: CriterionCoverage | None = None
    """The coverage criterion, if one guides the campaign."""
    objects: Mapping[str, Any] = field(default_factory=dict)
    """The user's own parts, by name."""
    calibration: dict[str, Any] = field(default_factory=dict)
    """What the seeds showed. It is stored, so that a finding is always judged by the same rule."""
    is_searching: bool = True
    """False when findings are replayed, perhaps on another model."""
    sizes: Sizes = field(default_factory=Sizes)
    """Those that are tried beside the seeds' own."""
    usual_calibration: Mapping[str, Any] = field(default_factory=dict)
    """At such a size: the calibration at the seeds' own."""

    @cached_property
    def sandboxes(self) -> list[Sandbox]:
        return [model.sandbox for model in (self.model, *self.others) if model.sandbox]

    def settled(self, key: str, measure: Callable[[], T]) -> T:
        """Give the stored calibration under `key`, measuring it if there is none."""
        if key not in self.calibration:
            self.calibration[key] = measure()
        return self.calibration[key]

    @property
    def most_sampled(self) -> int | None:
        """How many seeds start-up may run, if the first budget was too small for more."""
        return self.calibration.get(_SAMPLED)

    def sampling_at_most(self, seeds: int | None) -> "ObjectiveContext":
        return replace(self, calibration={_SAMPLED: seeds} | self.calibration) if seeds else self

    @cached_property
    def sample(self) -> np.ndarray:
        """The numbers of the seeds to calibrate on."""
        rows = sampled_seeds(row_count(self.seeds), self.batch_size, self.most_sampled)
        outputs = (self.model.info.get(tensor) for tensor in self.model.graph.outputs.values())
        most = max(_FEW, _OUTPUT_NUMBERS // (1 + sum(prod(info.shape) for info in outputs if info)))
        return rows[spread_rows(len(rows), most if self.is_searching else _FEW)]

    def results(self, run: Run, seeds: Batch | None = None) -> Batch:
        """Give the tensors for `seeds`, or else for the sample, on the model's device.

        `RAISED` is among them, whether or not a seed raised.
        """
        seeds = take_rows(self.seeds, self.sample) if seeds is None else seeds
        parts = []
        for start in range(0, row_count(seeds), self.batch_size):
            rows = take_rows(seeds, slice(start, start + self.batch_size))
            on_device = self.model.device.put_batch(rows)
            blank = {RAISED: np.zeros(row_count(rows), int)}
            parts.append(blank | run.on(self.model, on_device, run.tensors))
        return joined_rows(parts)
