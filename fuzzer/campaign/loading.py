"""Load the models that a campaign runs: the one under test, and those it is compared with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.engine.execution import ExecutionOptions
from fuzzer.engine.placement import batch_size_for
from fuzzer.engine.settings import Settings
from fuzzer.errors import InputError
from fuzzer.loading.source import Source
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.metamorphic import BATCH
from fuzzer.objectives.options import DEFAULT_LENGTH
from fuzzer.objectives.traits import Traits
from fuzzer.options.types import Paths, paths
from fuzzer.processes.heartbeat import HEARTBEAT
from fuzzer.processes.scratch import Scratch
from fuzzer.processes.settings import default_environment
from fuzzer.record.models import ModelFile
from fuzzer.targets import PRECISIONS, Options, TakesObjects, Target
from fuzzer.targets.int8 import calibration_seeds, to_int8
from fuzzer.targets.language import Continuation
from fuzzer.targets.model import Model, adapted, share_a_device
from fuzzer.targets.sandbox import Isolation
from mutators.device import Batch, row_count, take_rows
from mutators.domain import Domain

TWINS = (*PRECISIONS, "int8")
# By default, each of these runtimes takes most of a GPU's memory for the first process.
_SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


@dataclass(frozen=True)
class ComparedModel:
    twin: str | None = None
    """How it is made from the model under test, if it is."""
    source: Source | None = None

    @classmethod
    def of(cls, given: Any) -> "ComparedModel":
        if isinstance(given, str) and given.lower() in TWINS:
            return cls(given.lower())
        return cls(source=Source.of(given))

    @property
    def name(self) -> str:
        return self.twin or (self.source.name if self.source else "")


class ModelLoader:
    def __init__(
        self,
        source: Source,
        settings: Settings,
        traits: Traits,
        options: Options,
        execution: ExecutionOptions,
    ) -> None:
        self.source, self._settings, self._options = source, settings, options
        self.execution, self._traits = execution, traits
        HEARTBEAT.limit(execution.limits)
        if execution.isolate or execution.has_pool:
            default_environment(**_SHARED_GPU)
        self.compared: list[ComparedModel] = []
        self.calibration: np.ndarray | None = None
        """Where an int8 twin's seeds are, if only some of a campaign's are at hand."""
        self._scratch: Scratch | None = None

    @property
    def needs_host(self) -> bool:
        """Whether its arrays stay in NumPy, wherever the model runs."""
        settings = self._settings
        is_converted = "int8" in settings.aim.against
        return bool(is_converted or settings.aim.task == "detection" or settings.criterion)

    def open(self, precision: str | None = None) -> Target:
        options = replace(self._options, precision=precision)
        return self._hosted(self.source, partial(_tested, self.source, self._settings, options))

    def _hosted(self, source: Source, opener: Callable[[], Target]) -> Target:
        target: Any = opener()
        if self.execution.isolate:
            record = source.record(target, Path())
            target.isolation = Isolation(partial(_unchanged, record, opener), self.execution.limits)
        return target

    def context(
        self,
        model: Model,
        domain: Domain,
        seeds: Batch,
        labels: np.ndarray | None,
        compared: Sequence[ComparedModel],
        objects: Mapping[str, Any],
    ) -> ObjectiveContext:
        """`model` is at full precision."""
        settings, tested = self._settings, model
        if settings.precision:
            tested = model.sibling(self.open(settings.precision), model.name, seeds, domain)
        self.compared = [self._converted(each, model, seeds) for each in compared]
        options = replace(self._options, device=self._options.device.replace("gpu", "auto"))
        if options.steers and (tested.has_gradients or self._traits.compares_twins):
            options = replace(options, steers=False)
        on_host = model.device.is_host

        def hosted(source: Source) -> Target:
            return self._hosted(source, partial(source.open, options))

        others = [
            adapted(hosted(each.source), seeds, each.name, domain, on_host)
            if each.source
            else model.sibling(self.open(each.twin), each.name, seeds, domain)
            for each in self.compared
        ]
        share_a_device([model, tested, *others])
        if _needs_the_same_noise(settings, self._traits, [tested, *others]):
            for each in (model, tested, *others):
                each.give_rows_the_same_noise()
        if not (settings.guidance or settings.gradients):
            for each in (model, tested, *others):
                each.forgo_gradients()
        size = settings.batch_size or min(batch_size_for(m, domain) for m in (tested, *others))
        return ObjectiveContext(
            tested,
            domain,
            seeds,
            labels,
            settings.aim,
            size,
            settings.gradients,
            others,
            objects=objects,
        )

    def _converted(self, other: ComparedModel, model: Model, seeds: Batch) -> ComparedModel:
        if other.twin != "int8" or other.source:
            return other
        self._scratch = self._scratch or Scratch()
        rows = calibration_seeds(row_count(seeds)) if self.calibration is None else self.calibration
        twin = to_int8(self.source.load(), model, take_rows(seeds, rows), self._scratch.path)
        return replace(other, source=Source.of(twin))


def target_options(
    settings: Settings, traits: Traits, trust: bool, backend: str | None = None, imports: Paths = ()
) -> Options:
    files = paths(imports or settings.imports)
    options = Options(settings.device, settings.threads, backend, trust, files, settings.gradients)
    steers = settings.guidance and traits.compares_outputs
    reads_text = traits.generates_text
    return replace(options, steers=steers, reads_text=reads_text, signature=settings.signature)


def _needs_the_same_noise(settings: Settings, traits: Traits, models: Sequence[Model]) -> bool:
    """Whether answers are compared, and fixed noise would be the same on both sides."""
    noises = {
        (each.is_random and each.repeats, each.target.environment.get("backend")) for each in models
    }
    is_about_batches = BATCH in map(str.lower, settings.aim.relation)
    return (
        traits.has_findings
        and not traits.judges_finiteness
        and len(noises) == 1
        and not is_about_batches
    )


def _unchanged(record: ModelFile | None, opener: Callable[[], Target]) -> Target:
    """An isolated model is loaded again after each death, perhaps days later."""
    if record and not record.matches(Path(record.path)):
        raise InputError(
            f"{record.path} has changed while the campaign ran. Put the original back and resume, "
            "or start a new campaign."
        )
    return opener()


def _tested(source: Source, settings: Settings, options: Options) -> Target:
    target, aim = source.open(options), settings.aim
    if not options.reads_text or isinstance(target, TakesObjects):
        return target
    return Continuation(target, source.name, aim.length or DEFAULT_LENGTH, aim.vocabulary)
