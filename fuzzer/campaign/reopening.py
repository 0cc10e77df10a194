"""A stored campaign's models and objective, loaded again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from corpus.store import Store
from fuzzer.campaign.loading import ComparedModel, ModelLoader, target_options
from fuzzer.campaign.summary import file_warnings
from fuzzer.engine.components import Components, assemble, replayer_for
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.engine.remeasuring import remeasure
from fuzzer.engine.settings import Settings
from fuzzer.engine.warm_up import warm_up
from fuzzer.errors import InputError
from fuzzer.inputs.code import objects_by_name
from fuzzer.loading.source import Source
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.registry import definition_of
from fuzzer.options.types import listed
from fuzzer.record.models import ModelFile
from fuzzer.targets import Options
from fuzzer.targets.int8 import calibration_seeds
from fuzzer.targets.model import Model, adapted
from fuzzer.triage.replay import Replayer
from mutators.domain import Domain


@dataclass(frozen=True)
class Overrides:
    """What the caller brings to a stored campaign."""

    model: Any
    against: Any
    parts: Sequence[Any]
    imports: Any
    trust: bool
    device: str | None = None
    """Where findings are replayed, if not where they were found."""
    execution: ExecutionOptions = field(default_factory=ExecutionOptions)

    @classmethod
    def again(cls, loader: ModelLoader, parts: Components, imports: Any = ()) -> "Overrides":
        """What reopens a campaign that is open here: its objects, for which no file stands."""
        others = [each.source and each.source.model for each in loader.compared]
        objects = list(parts.context.objects.values())
        return cls(loader.source.model, others, objects, imports, True, execution=loader.execution)


class StoredModel:
    """One of a campaign's models, or the one that the caller gives in its place."""

    def __init__(
        self, directory: Path, entry: Mapping[str, Any], given: Any, trust: bool, option: str
    ) -> None:
        """`entry` has the `model` and the `fingerprint` that the campaign recorded."""
        self._fingerprint = entry["fingerprint"]
        record = entry["model"] and ModelFile(**entry["model"])
        self._file_matches: bool | None = None
        if given is not None:
            self.source = Source.of(given)
            if record and self.source.path:
                self._file_matches = (
                    record.matches(self.source.path) and record.attribute == self.source.attribute
                )
            return
        path, self._file_matches = record.locate(directory) if record else (None, False)
        if path is None:
            raise InputError(file_warnings(directory, entry["model"], option)[0])
        if record.attribute:
            require_trust(directory, path, trust)
        self.source = Source(path, record.attribute)

    def has_changed(self, model: Model | None = None) -> bool:
        """Without two files to compare, only the loaded `model` can show a change."""
        if self._file_matches is not None:
            return not self._file_matches
        return model is not None and model.fingerprint != self._fingerprint


def require_trust(directory: Path, code: Path, trust: bool) -> None:
    Options(trust=trust).require_trust(f"The campaign in {directory}", f"names {code}")


class Reopened:
    """Nothing is loaded before `load`."""

    def __init__(self, store: Store, given: Overrides) -> None:
        self._store, self._given, self._meta = store, given, store.meta()
        directory, against = store.directory, listed(given.against)
        self.settings = Settings.from_json(self._meta["settings"]).with_code_at(directory.joinpath)
        for file in self.settings.code_files():
            require_trust(directory, file, given.trust)
        self.stored = StoredModel(directory, self._meta, given.model, given.trust, "model")
        self._entries = self._meta.get("against", [])
        if against and len(against) != len(self._entries):
            raise InputError(
                f"The campaign in {directory} compares with {len(self._entries)} other models. "
                "Give --against once for each, in their order."
            )
        self._others = [
            StoredModel(directory, entry, other, given.trust, "against")
            if other is not None
            or not entry["twin"]
            or (entry["model"] and not self.stored.has_changed())
            else None
            for entry, other in zip(
                self._entries, against or [None] * len(self._entries), strict=True
            )
        ]
        self._loaded: list[Model | None] = [None] * (1 + len(self._others))

    @property
    def changed(self) -> list[str]:
        """The names of the models that are not the campaign's own."""
        pairs = zip((self.stored, *self._others), self._loaded, strict=True)
        return [each.source.name for each, model in pairs if each and each.has_changed(model)]

    def require_originals(self) -> None:
        if self.changed:
            raise InputError(
                f"{self.changed[0]} has changed since the campaign began. Name the original with "
                "--model, check the findings with `fuzz reproduce`, or start a new campaign."
            )

    def load(self, *, to_search: bool) -> tuple[ObjectiveContext, Model | None]:
        """Also the model at full precision, if it is tested in less."""
        meta, given, settings = self._meta, self._given, self.settings
        recorded, name = meta["environment"], self.stored.source.name
        if not to_search:  # A finding from a GPU is still worth trying where there is none.
            device = "auto" if recorded["device"] == "gpu" else "cpu"
            settings = replace(settings, device=given.device or device, guidance=False)
        traits = definition_of(settings.objective, objects_by_name(given.parts)).traits
        options = target_options(
            settings, traits, given.trust, recorded.get("backend"), given.imports
        )
        self.loader = loader = ModelLoader(
            self.stored.source, settings, traits, options, given.execution.over(meta)
        )
        loader.calibration = self._store.seed_numbers().searchsorted(
            calibration_seeds(meta["seeds"])
        )
        seeds, domain = self._store.seeds(), Domain.from_json(meta["domain"])
        if to_search or not (given.model is not None or self.stored.has_changed()):
            on_host = loader.needs_host or not to_search
            model = Model(loader.open(), seeds, name, domain, on_host=on_host)
        else:
            model = adapted(loader.open(), seeds, name, domain)
        compared = [
            ComparedModel(entry["twin"], other.source if other else None)
            for entry, other in zip(self._entries, self._others, strict=True)
        ]
        objects = objects_by_name(given.parts)
        context = loader.context(
            model, domain, seeds, self._store.array("labels"), compared, objects
        )
        self.model, self._loaded = model, [model, *context.others]
        calibration = dict(meta.get("calibration", {}))
        if not self.stored.has_changed(model):  # Its classes are its own, however they are read.
            calibration.pop("decisions", None)
        context = replace(context, calibration=calibration, is_searching=to_search)
        return context, model if settings.precision else None

    def parts(self, may_remeasure: bool = False) -> Components:
        """To search on, which takes the campaign's own models. Only the store's writer
        `may_remeasure` a corpus whose goals or coverage have changed."""
        meta = self._meta
        self.require_originals()
        context, in_float32 = self.load(to_search=True)
        self.require_originals()
        parts = assemble(self.settings, context, in_float32)
        goals, width = warm_up(parts)
        if (len(goals), width) == (len(meta["goals"]), meta["coverage_width"]):
            return parts
        if not may_remeasure or parts.settings.criterion:
            raise InputError(
                f"{context.model.name} has other operations here than in the campaign's "
                f"environment ({meta['environment']}). Resume it there, or start a new campaign."
            )
        remeasure(self._store, parts, goals, width)
        return parts

    def replayer(self) -> tuple[Replayer, ObjectiveContext]:
        context, in_float32 = self.load(to_search=False)
        return replayer_for(self.settings, context, in_float32), context
