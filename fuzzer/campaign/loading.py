"""Load the models that a campaign runs: the one under test, and those it is compared with."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.engine.components import Components, assemble, replayer_for
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.engine.placement import batch_size_for
from fuzzer.engine.warm_up import warm_up
from fuzzer.errors import InputError
from fuzzer.graph.narrow import has_float16
from fuzzer.inputs.size_limits import require_holdable_batch
from fuzzer.loading.source import Source
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.metamorphic import BATCH
from fuzzer.objectives.registry import definition_of
from fuzzer.objectives.traits import Traits
from fuzzer.options.types import Paths, paths
from fuzzer.processes.heartbeat import HEARTBEAT
from fuzzer.processes.phases import phase
from fuzzer.processes.scratch import Scratch
from fuzzer.processes.settings import default_environment
from fuzzer.record.models import ModelEntry, ModelFile
from fuzzer.record.settings import Settings
from fuzzer.targets import PRECISIONS, Isolation, Options, TakesObjects, Target
from fuzzer.targets.adapting import adapted, share_a_device
from fuzzer.targets.cpu_answers import require_cpu_answers
from fuzzer.targets.fingerprint import fingerprint
from fuzzer.targets.growth import Growth
from fuzzer.targets.huggingface.folder import CODE, SETTINGS, Folder
from fuzzer.targets.int8 import calibration_seeds, to_int8
from fuzzer.targets.language.opening import continuing
from fuzzer.targets.model import Model
from fuzzer.triage.replay import Replayer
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
    recipe: str | None = None
    """How a twin was converted just now."""

    @classmethod
    def of(cls, given: Any) -> "ComparedModel":
        if isinstance(given, str) and given.lower() in TWINS:
            return cls(given.lower())
        return cls(source=Source.of(given))

    @property
    def name(self) -> str:
        return self.twin or (self.source.name if self.source else "")


@dataclass(frozen=True)
class Assembly:
    """A campaign's components, warmed up and ready to search."""

    loader: "ModelLoader"
    components: Components
    goals: list[str]
    coverage_width: int

    def model_entries(self, directory: Path) -> list[ModelEntry]:
        """Describe the model, and then those it is compared with, for a campaign in `directory`."""
        loader, context = self.loader, self.components.context
        entries = [_entry(loader.source, loader.model, context.model, None, directory)]
        for each, other in zip(loader.compared, context.others, strict=True):
            entries.append(_entry(each.source, other, other, each.twin, directory))
        return entries


class ModelLoader:
    """Opens a campaign's models and assembles its components, for new and stored ones alike."""

    model: Model
    """The model under test at full precision, once there is a `context`."""

    def __init__(
        self,
        source: Source,
        settings: Settings,
        objects: Mapping[str, Any],
        execution: ExecutionOptions,
        trust: bool,
        backend: str | None = None,
        imports: Paths = (),
    ) -> None:
        """`objects` are the user's own parts. `imports` take the place of the settings' own."""
        self.source, self.execution = source, execution
        self._settings, self._objects = settings, objects
        self._traits = traits = definition_of(settings.objective, objects).traits
        self._options = Options(
            device=settings.device,
            threads=settings.threads,
            backend=backend,
            trust=trust,
            imports=paths(imports or settings.imports),
            gradients=settings.gradients,
            opens_bodies=traits.judges_finiteness,
            reads_text=traits.generates_text,
            signature=settings.signature,
            task=settings.objective_options.task,
            length=settings.objective_options.length,
            gpu=execution.gpu,
        )
        HEARTBEAT.limit(execution.limits)
        if execution.isolate or execution.has_pool:
            default_environment(**_SHARED_GPU)
        self.compared: list[ComparedModel] = []
        self.calibration: np.ndarray | None = None
        """Where an int8 twin's seeds are, if only some of a campaign's are at hand."""
        self.growth: Growth | None = None
        """Set before the model is opened, if its weights are searched too."""
        self._scratch: Scratch | None = None

    @property
    def sources(self) -> list[Source | None]:
        """The model's, and then those of the compared models."""
        return [self.source, *(each.source for each in self.compared)]

    @property
    def needs_host(self) -> bool:
        """Whether its arrays stay in NumPy, wherever the model runs."""
        asked = self._settings.objective_options
        return bool(
            "int8" in asked.against or asked.task == "detection" or self._settings.criterion
        )

    def open(self, precision: str | None = None) -> Target:
        options = replace(self._options, precision=precision, growth=self.growth)
        if precision and (converted := self.execution.converted):
            source = replace(converted, processor=self.source.processor)
            target = source.open(replace(options, precision=None))
            target.environment.setdefault("precision", precision)
            return target
        return self._hosted(self.source, partial(_tested, self.source, self._settings, options))

    def _hosted(self, source: Source, opener: Callable[[], Target]) -> Target:
        target = opener()
        if self.execution.isolate:
            file = _file_of(source, target, Path())
            isolation = Isolation(partial(_unchanged, file, opener), self.execution.limits)
            target.traits = replace(target.traits, isolation=isolation)
        return target

    @phase("Preparing the models")
    def context(
        self,
        model: Model,
        domain: Domain,
        seeds: Batch,
        labels: np.ndarray | None,
        compared: Sequence[ComparedModel],
    ) -> ObjectiveContext:
        """Load the other models around `model`, which is at full precision."""
        self.model = model
        settings, tested = self._settings, model
        self._in_float32 = model if settings.precision else self._widened(model, seeds, domain)
        if settings.precision:
            tested = model.sibling(self.open(settings.precision), model.name, seeds, domain)
        self.compared = [self._converted(each, model, seeds) for each in compared]
        device = self._options.device.replace("gpu", "auto")
        options = replace(self._options, device=device, original=self.source.processor)
        on_host = model.device.is_host

        def hosted(source: Source, twin: str | None) -> Target:
            stays_on_cpu = twin == "int8" and settings.device != "gpu"  # Where int8 is served.
            opener = partial(source.open, options.on_cpu if stays_on_cpu else options)
            return self._hosted(source, opener)

        others = [
            adapted(hosted(each.source, each.twin), seeds, each.name, domain, on_host)
            if each.source
            else model.sibling(self.open(each.twin), each.name, seeds, domain)
            for each in self.compared
        ]
        for made, other in zip(self.compared, others, strict=True):
            other.target.environment |= {"recipe": made.recipe} if made.recipe else {}
        if self._options.gpu.needs_checking:
            self._check_the_gpu(others, domain)
        share_a_device([model, tested, *others])
        for each in others:
            each.expect_batches_like(tested)
        if _needs_the_same_noise(settings, self._traits, [tested, *others]):
            for each in (model, tested, *others):
                each.give_rows_the_same_noise()
        if not (settings.guidance or settings.gradients):
            for each in (model, tested, *others):
                each.forgo_gradients()
        if settings.gradients and tested.target.traits.derives_gradients:
            tested.forgo_gradients()  # A NaN in those would say nothing of the runtime.
        require_holdable_batch(settings.batch_size or 1, domain.size)
        size = settings.batch_size or min(batch_size_for(m, domain) for m in (tested, *others))
        return ObjectiveContext(
            tested,
            domain,
            seeds,
            labels,
            settings.objective_options,
            size,
            settings.gradients,
            others,
            objects=self._objects,
        )

    def _check_the_gpu(self, others: Sequence[Model], domain: Domain) -> None:
        """Compare each model with itself on the CPU, except for twins in a lower precision."""
        options = replace(self._options.on_cpu, original=self.source.processor)
        tested = partial(_tested, self.source, self._settings, options)
        require_cpu_answers(self.model, tested, domain)
        for each, other in zip(self.compared, others, strict=True):
            if each.source:
                require_cpu_answers(other, partial(each.source.open, options), domain)

    def assemble(self, context: ObjectiveContext, profile: Batch | None = None) -> Assembly:
        with phase("Calibrating"):
            components = assemble(self._settings, context, self._in_float32, profile)
        with phase("Warming up"):
            return Assembly(self, components, *warm_up(components))

    def replayer(self, context: ObjectiveContext) -> Replayer:
        return replayer_for(self._settings, context, self._in_float32)

    def _widened(self, model: Model, seeds: Batch, domain: Domain) -> Model | None:
        """Open in float32 a model that is written in float16, to judge its overflows by."""
        can_widen = model.target.traits.has_precisions and "backend" in model.target.environment
        if not (self._traits.judges_finiteness and can_widen and has_float16(model.info)):
            return None
        with suppress(InputError):  # Its code may insist on float16.
            wide = model.sibling(self.open("float32"), model.name, seeds, domain)
            return None if has_float16(wide.info, wide.graph.inputs.values()) else wide
        return None

    def _converted(self, other: ComparedModel, model: Model, seeds: Batch) -> ComparedModel:
        if other.twin != "int8" or other.source:
            return other
        self._scratch = self._scratch or Scratch()
        rows = calibration_seeds(row_count(seeds)) if self.calibration is None else self.calibration
        sample, folder = take_rows(seeds, rows), self._scratch.path
        twin, recipe = to_int8(self.source.load(), model, sample, folder)
        source = replace(Source.of(twin), processor=self.source.processor)
        return replace(other, source=source, recipe=recipe)


def _entry(
    source: Source | None, model: Model, as_run: Model, twin: str | None, directory: Path
) -> ModelEntry:
    processor = None
    if source and (place := source.processor) and isinstance(model.target, TakesObjects):
        files = Folder(place, "").files((*SETTINGS, *CODE))
        processor = ModelFile.of(place, None, files, directory)
    file, environment = _file_of(source, model.target, directory), as_run.target.environment
    return ModelEntry(file, fingerprint(model), environment, twin, processor)


def _file_of(source: Source | None, target: Target, directory: Path) -> ModelFile | None:
    if source is None or source.path is None:
        return None
    return ModelFile.of(source.path, source.attribute, target.traits.companions, directory)


def _needs_the_same_noise(settings: Settings, traits: Traits, models: Sequence[Model]) -> bool:
    """Whether answers are compared, and fixed noise would be the same on both sides."""
    noises = {
        (each.is_random and each.repeats, each.target.environment.get("backend")) for each in models
    }
    is_about_batches = BATCH in map(str.lower, settings.objective_options.relation)
    return (
        traits.has_findings
        and not traits.judges_finiteness
        and len(noises) == 1
        and not is_about_batches
    )


def _unchanged(file: ModelFile | None, opener: Callable[[], Target]) -> Target:
    """Open a model unless its file has changed. An isolated one is reloaded after each crash."""
    if file and not file.matches(Path(file.path)):
        raise InputError(
            f"{file.path} has changed while the campaign ran. Put the original back and resume, "
            "or start a new campaign."
        )
    return opener()


def _tested(source: Source, settings: Settings, options: Options) -> Target:
    target, asked = source.open(options), settings.objective_options
    return continuing(target, source.name, asked) if options.reads_text else target
