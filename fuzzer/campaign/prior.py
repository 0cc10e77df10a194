"""`--seeds DIR`: an earlier campaign as the start of a new one, perhaps on a newer model."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from corpus.entries import NO_ENTRY
from corpus.store import DATABASE
from fuzzer.campaign.stored import open_store
from fuzzer.engine.inheritance import Inheritance
from fuzzer.errors import InputError
from fuzzer.inputs import InputSpec
from fuzzer.inputs.code import short_name
from fuzzer.inputs.domain import Limits, by_plain_name
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.seeds import Seeds
from fuzzer.inputs.spec import SpecSource, apply_spec, spec_content
from fuzzer.inputs.texts import fitted
from fuzzer.loading.preparation import Prepared, prepare
from fuzzer.loading.processors import own_processor
from fuzzer.loading.source import Source
from fuzzer.options.run import RunOptions
from fuzzer.record import Record
from fuzzer.targets import Target
from fuzzer.targets.batching import joined_rows
from fuzzer.targets.model import Model
from mutators.domain import DerivedDomain, Domain, InputDomain, PictureDomain, WeightDomain

DEFAULT_OBJECTIVE = "nan"
_BY_NAME = ("range", "epsilon")


def is_campaign(seeds: object) -> TypeGuard[str | PathLike[str]]:
    """Whether `seeds` names a campaign's folder or a bundle."""
    if not isinstance(seeds, str | PathLike):
        return False
    return Path(seeds, DATABASE).is_file() or Path(seeds).suffix.lower() == ".zip"


def default_objective(options: RunOptions) -> str:
    """Return `nan`, unless the seeds are a campaign that asked more, whose faults it would pass."""
    if is_campaign(seeds := options.seeds):
        with open_store(seeds) as store:
            record = Record.of(store)
        asked, forgotten = record.settings, []
        if asked.objective != DEFAULT_OBJECTIVE:
            forgotten.append(f"--objective {short_name(asked.objective)}")
        if asked.precision and not options.precision:
            forgotten.append(f"--precision {asked.precision}")
        if asked.gradients and not options.gradients:
            forgotten.append("--gradients")
        if forgotten and not record.is_test_set:
            raise InputError(
                f"{seeds} was searched with {' '.join(forgotten)}. Give that again, with its "
                "options, or give --objective nan to ask only that."
            )
    return DEFAULT_OBJECTIVE


def with_earlier_processor(source: Source, campaign: str | PathLike[str]) -> Source:
    """Give a model a processor, if the campaign whose seeds it takes had one."""
    with open_store(campaign) as store:
        if not (earlier := Record.of(store).model.processor):
            return source
    place = own_processor(source) or earlier.locate(Path(campaign))[0]
    return replace(source, processor=place)


class PriorCampaign:
    def __init__(self, directory: str | PathLike[str]) -> None:
        self._name = str(directory)
        with open_store(directory) as store:
            record = Record.of(store)
            self._domain, self._options = Domain.from_json(record.domain), record.domain_options
            self._rows, self._labels = store.seeds(), store.array("labels")
            findings = [each for each in store.findings() if not each.size]
            grown = [each for each in store.entries() if each.parents[0] != NO_ENTRY][::-1]
            owners = [np.array([each.seed for each in findings], int), *(e.seeds for e in grown)]
            self.inheritance = Inheritance(
                store.seed_numbers().searchsorted(np.concatenate(owners)),
                joined_rows([store.stack(findings), *(each.inputs for each in grown)]),
            )
            """The findings, and then the entries, the newest first."""
        # The new model is asked for its own layers.
        self._weights = [each for each in self._domain.inputs if isinstance(each, WeightDomain)]
        self._domain = Domain([each for each in self._domain.inputs if each not in self._weights])
        self._growths = {s.name: self.inheritance.inputs.pop(s.name) for s in self._weights}
        self._rows = {space.name: self._rows[space.name] for space in self._domain.inputs}

    def inherit_weights(self, domain: Domain) -> None:
        """Give each inherited input the weights that it had, if the layers are still the same."""
        spaces = [each for each in domain.inputs if isinstance(each, WeightDomain)]
        count = len(self.inheritance.seeds)
        as_they_are = {s.name: np.zeros((count, *s.shape), s.dtype) for s in spaces}
        self.inheritance.inputs |= self._growths if spaces == self._weights else as_they_are

    def prepared(
        self,
        target: Target,
        name: str,
        labels: Any,
        given: Mapping[str, Any],
        limits: Limits,
        scaling: Scaling,
        on_host: bool,
    ) -> Prepared:
        """Prepare `target` on this campaign's seeds, which are scaled already.

        The domain stands, but for the `given` options. `limits` says what the objective needs.
        """
        domain, rows, options = self._domain, self._rows, self.overlaid(given)
        units = self._units(given, scaling)
        # A key or a column was in the file that the seeds first came from.
        if labels is None or (isinstance(labels, str) and not Path(labels).exists()):
            labels = self._labels
        if (
            all(map(limits.suit, domain.mutable))
            and options == self._options
            and labels is self._labels
        ):
            said = {
                each.name: each.entry for each in apply_spec(target.inputs, options.get("spec"))
            }
            inputs = [
                InputSpec(s.name, s.dtype, s.shape, entry=said.get(s.name)) for s in domain.inputs
            ]
            model = Model(target, rows, name, domain, on_host=on_host)
            return Prepared(model, Seeds(rows, inputs, self._name, labels), domain)
        stored = [each.name for each in domain.inputs if not isinstance(each, DerivedDomain)]
        spec = options.pop("spec", None)
        options |= {key: dict(options[key]) for key in _BY_NAME if key in options}
        ready = prepare(
            target,
            name,
            seeds=domain.present({key: rows[key] for key in stored}),
            labels=labels,
            spec=spec,
            scaling=units,
            limits=replace(limits, **options),
            on_host=on_host,
        )
        pairs = zip(
            map(fitted, ready.domain.inputs, rows.values()), ready.seeds.rows.values(), strict=False
        )
        if not all(np.array_equal(old, new, equal_nan=True) for old, new in pairs):
            raise InputError(
                f"With these options, the seeds of {self._name} are no longer the same inputs. "
                "Give no option that shapes the domain, or start from the seeds' own file."
            )
        columns = map(fitted, ready.domain.inputs, self.inheritance.inputs.values())
        self.inheritance.inputs = dict(zip(ready.seeds.rows, columns, strict=False))
        spaces = map(partial(_with_defaults, given=given), ready.domain.inputs, domain.inputs)
        return replace(ready, domain=Domain(list(spaces)))

    def _units(self, given: Mapping[str, Any], scaling: Scaling) -> Scaling:
        """Return the units in which its range and epsilon were given, and new ones are."""
        for space in self._domain.inputs:
            if (space.mean, space.std) != (0, 1):
                return Scaling(None, space.mean, space.std, is_applied=True)
        if scaling.standardises and not given.keys().isdisjoint(_BY_NAME):
            raise InputError(
                f"{self._name} records no --mean and --std, so --range and --epsilon would be in "
                "the model's units. Remove --mean and --std to say so, or start from the seeds' "
                "own file."
            )
        return Scaling()

    def overlaid(self, given: Mapping[str, Any]) -> dict[str, Any]:
        options = {**self._options, **given}
        for key in (key for key in _BY_NAME if key in given):
            by_name = dict(self._options.get(key, ())) | dict(given[key])
            options[key] = list(map(list, by_name.items()))
        return options


def domain_options(limits: Limits, spec: SpecSource | None) -> dict[str, Any]:
    """Return the options of the domain that were given, as JSON holds them."""
    options = {key: list(by_plain_name(getattr(limits, key)).items()) for key in _BY_NAME} | {
        "norm": limits.norm if limits.is_norm_given else None,
        "mutate": limits.mutate,
        "freeze": limits.freeze,
        "constraint": limits.constraint,
        "size": limits.size,
        "fixed_size": limits.fixed_size,
        "spec": spec and spec_content(spec),
    }
    given = {key: value for key, value in options.items() if value}
    return json.loads(json.dumps(given, default=lambda value: np.asarray(value).tolist()))


def _with_defaults(new: InputDomain, old: InputDomain, given: Mapping[str, Any]) -> InputDomain:
    """Keep a tensor's default range and radius, which came from a scaling that is now gone."""
    if {type(new), type(old)} - {InputDomain, PictureDomain} or "spec" in given:
        return new
    kept: dict[str, Any] = {} if "range" in given else {"low": old.low, "high": old.high}
    if old.epsilon is not None and not {"epsilon", "norm", "range"} & given.keys():
        kept["epsilon"] = old.epsilon
    if any(isinstance(each, tuple) for each in kept.values()):
        kept["axis"] = old.axis
    return replace(new, **kept)
