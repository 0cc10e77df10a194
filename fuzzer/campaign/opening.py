"""Load a stored campaign's models and objective again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from corpus.store import Store
from fuzzer.campaign.loading import Assembly, ComparedModel, ModelLoader
from fuzzer.campaign.summary import file_warnings
from fuzzer.engine.components import other_sizes
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.engine.remeasuring import remeasure
from fuzzer.errors import InputError
from fuzzer.inputs.code import objects_by_name
from fuzzer.loading.processors import own_processor
from fuzzer.loading.source import Source
from fuzzer.loading.weights import growth_in
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.options import keywords
from fuzzer.options.stored import ReopenOptions
from fuzzer.options.types import Paths, listed
from fuzzer.record import Record
from fuzzer.record.migration import calibration_for
from fuzzer.record.models import ModelEntry, ModelFile
from fuzzer.targets import Options
from fuzzer.targets.adapting import adapted
from fuzzer.targets.fingerprint import fingerprint
from fuzzer.targets.int8 import calibration_seeds
from fuzzer.targets.model import Model
from fuzzer.triage.sizes import OtherSizes
from mutators.domain import Domain


@dataclass(frozen=True, kw_only=True)
class Overrides(ReopenOptions):
    """What the caller brings to a stored campaign."""

    device: str | None = None
    """Where findings are replayed, if not where they were found."""
    execution: ExecutionOptions = field(default_factory=ExecutionOptions)

    @classmethod
    def of(cls, options: ReopenOptions) -> "Overrides":
        return cls(**keywords(options, ReopenOptions))

    @classmethod
    def to_reopen(cls, assembly: Assembly, imports: Paths = ()) -> "Overrides":
        """Gather what reopens a campaign that is open here: the objects that have no file."""
        model, *against = (each.model if each else None for each in assembly.loader.sources)
        return cls(
            model=model,
            against=against,
            parts=list(assembly.components.context.objects.values()),
            imports=imports,
            trust=True,
            execution=assembly.loader.execution,
        )


class StoredModel:
    """One of a campaign's models, or the one that the caller gives in its place."""

    def __init__(
        self, directory: Path, entry: ModelEntry, given: object, trust: bool, option: str
    ) -> None:
        self._fingerprint = entry.fingerprint
        self._file_matches: bool | None = None
        self._find(directory, entry.file, given, trust, option)
        if entry.processor:
            self._find_processor(directory, entry.processor)

    def _find(
        self, directory: Path, file: ModelFile | None, given: object, trust: bool, option: str
    ) -> None:
        if given is not None:
            self.source = Source.of(given)
            if file and self.source.path:
                self._file_matches = (
                    file.matches(self.source.path) and file.attribute == self.source.attribute
                )
            return
        path, self._file_matches = file.locate(directory) if file else (None, False)
        if not (file and path):
            raise InputError(file_warnings(directory, file, option)[0])
        if file.attribute:
            _require_trust(directory, path, trust)
        self.source = Source(path, file.attribute)

    def _find_processor(self, directory: Path, file: ModelFile) -> None:
        if self.source.processor and not self._file_matches:
            return  # Another model, with a processor of its own.
        place, is_same = file.locate(directory)
        if not is_same and (own := own_processor(self.source)):
            place, is_same = own, file.matches(own)
        if not place:
            raise InputError(f"The campaign's processor, {file.path}, is gone. Put it back.")
        self.source = replace(self.source, processor=place)
        self._file_matches = self._file_matches if is_same else False

    def has_changed(self, model: Model | None = None) -> bool:
        """Compare its file with the recorded one or, without both, the loaded `model`."""
        if self._file_matches is not None:
            return not self._file_matches
        return model is not None and fingerprint(model) != self._fingerprint


class StoredCampaign:
    """A campaign on disk, whose models are found at once and loaded on request."""

    def __init__(self, store: Store, overrides: Overrides) -> None:
        self._store, self._overrides = store, overrides
        self.record = record = Record.of(store)
        directory, against = store.directory, listed(overrides.against)
        self.settings = record.settings.with_code_at(directory.joinpath)
        for file in self.settings.code_files():
            _require_trust(directory, file, overrides.trust)
        self.model = StoredModel(directory, record.model, overrides.model, overrides.trust, "model")
        if against and len(against) != len(record.against):
            raise InputError(
                f"The campaign in {directory} compares with {len(record.against)} other models. "
                "Give --against once for each, in their order."
            )
        self._others = list(
            map(self._other, record.against, against or [None] * len(record.against))
        )
        self._loaded: Sequence[Model | None] = [None] * (1 + len(self._others))

    def _other(self, entry: ModelEntry, given: object) -> StoredModel | None:
        """Find a compared model. None stands for a twin that is to be made afresh."""
        if given is None and entry.twin and (not entry.file or self.model.has_changed()):
            return None
        return StoredModel(self._store.directory, entry, given, self._overrides.trust, "against")

    @property
    def twin_source(self) -> Source | None:
        """The first model that is compared, unless it is made afresh whenever it is loaded."""
        return next((each.source if each else None for each in self._others), None)

    @property
    def changed(self) -> list[str]:
        """The names of the models that are not the campaign's own."""
        pairs = zip((self.model, *self._others), self._loaded, strict=True)
        return [each.source.name for each, model in pairs if each and each.has_changed(model)]

    def require_originals(self) -> None:
        if self.changed:
            raise InputError(
                f"{self.changed[0]} has changed since the campaign began. Name the original with "
                "--model, check the findings with `fuzz reproduce`, or start a new campaign."
            )

    def assemble(self, may_remeasure: bool = False) -> Assembly:
        """Load the campaign's own models to search on.

        Only the store's writer `may_remeasure` a corpus whose goals or coverage have changed.
        """
        self.require_originals()
        assembly, record = self._overrides.execution.gpu.attempt(self._assemble), self.record
        goals, width = assembly.goals, assembly.coverage_width
        if (len(goals), width) == (len(record.goals), record.coverage_width):
            return assembly
        if not may_remeasure or self.settings.criterion:
            raise InputError(
                f"{self.model.source.name} has other operations here than in the campaign's "
                f"environment ({record.model.environment}). Resume it there, or start a new "
                "campaign."
            )
        remeasure(self._store, assembly.components, goals, width)
        return assembly

    def to_replay(self) -> OtherSizes:
        """Load what judges the findings, whatever their sizes."""
        return self._overrides.execution.gpu.attempt(self._to_replay)

    def _assemble(self) -> Assembly:
        loader, context = self._load(to_search=True)
        self.require_originals()
        return loader.assemble(context)

    def _to_replay(self) -> OtherSizes:
        loader, context = self._load(to_search=False)
        return other_sizes(self.settings, context, loader.replayer(context))

    def _load(self, *, to_search: bool) -> tuple[ModelLoader, ObjectiveContext]:
        store, record, loader = self._store, self.record, self._loader(to_search)
        loader.calibration = store.seed_numbers().searchsorted(calibration_seeds(record.seeds))
        seeds, domain, name = store.seeds(), Domain.from_json(record.domain), loader.source.name
        loader.growth = growth_in(domain)
        if to_search or not (self._overrides.model is not None or self.model.has_changed()):
            on_host = loader.needs_host or not to_search
            model = Model(loader.open(), seeds, name, domain, on_host=on_host)
        else:
            model = adapted(loader.open(), seeds, name, domain)
        compared = [
            ComparedModel(entry.twin, other.source if other else None)
            for entry, other in zip(record.against, self._others, strict=True)
        ]
        context = loader.context(model, domain, seeds, store.array("labels"), compared)
        self._loaded = [model, *context.others]
        calibration = calibration_for(record.calibration, not self.model.has_changed(model))
        context = replace(context, calibration=calibration, sizes=record.sizes)
        return loader, replace(context, is_searching=to_search)

    def _loader(self, to_search: bool) -> ModelLoader:
        overrides, settings = self._overrides, self.settings
        environment = self.record.model.environment
        if not to_search:  # A finding from a GPU is still worth trying where there is none.
            device = "auto" if environment["device"] == "gpu" else "cpu"
            settings = replace(settings, device=overrides.device or device, guidance=False)
        return ModelLoader(
            self.model.source,
            settings,
            objects_by_name(overrides.parts),
            overrides.execution.completed(self.record),
            overrides.trust,
            environment.get("backend"),
            overrides.imports,
        )


def _require_trust(directory: Path, code: Path, trust: bool) -> None:
    Options(trust=trust).require_trust(f"The campaign in {directory}", f"names {code}")
