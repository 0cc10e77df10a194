"""Say what campaigns must agree in, to be merged or to be compared.

Both need the same question. Merged campaigns also need the same models, but may differ in their
seeds and their way to search. A campaign and its baseline have the opposite freedom.
"""

from collections.abc import Callable, Mapping
from typing import Any

from fuzzer.inputs.code import short_name, split_name
from fuzzer.options import flag_name, keywords
from fuzzer.record import Record
from fuzzer.record.models import ModelEntry, file_hash
from fuzzer.record.settings import Settings

Terms = dict[str, Any]
"""Values, under the names by which a message calls them."""


def first_difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    return next((what for what, value in ours.items() if value != theirs[what]), None)


def merge_terms(record: Record) -> Terms:
    settings, calibration = record.settings, record.calibration
    coverage = list(map(_by_content, settings.coverage))
    return {
        "model": _identity(record.model),
        "signature": record.model.environment.get("signature"),
        **_question(settings, _by_content),
        "--precision": settings.precision,
        "model to compare with": [each.twin or _identity(each) for each in record.against],
        "naming of the outputs": list(settings.objective_options.output_names),
        "coverage": (coverage, settings.coverage_options, record.coverage_width),
        "domain": record.domain,
        "set of goals": record.goals,
        # The noise guides a search, and decides no verdict.
        "calibration": {
            k: v for k, v in calibration.items() if not k.startswith(("noise", "sampled"))
        },
    }


def baseline_terms(settings: Settings) -> Terms:
    """Return what decides which inputs fail and how fast they are found, fit for a message."""
    terms = _question(settings, _by_name) | {
        "--guidance": settings.guidance,
        "--mutator": list(map(_by_name, settings.mutators)),
        "--oracle": list(map(_by_name, settings.oracles)),
        "--signature": settings.signature or None,
    }
    return {option: _shown(value) for option, value in terms.items()}


def _question(settings: Settings, identify: Callable[[str], str]) -> Terms:
    """Return the options that decide which inputs fail. `identify` tells the user's parts apart."""
    asked = settings.objective_options
    options = {
        "objective": identify(settings.objective),
        **keywords(asked),
        "against": len(asked.against),
        "relation": list(map(identify, asked.relation)),
        "gradients": settings.gradients,
    }
    del options["output_names"]
    return {
        flag_name(name): list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
    }


def _by_name(part: str) -> str:
    return short_name(part) if split_name(part) or part.startswith("<") else part


def _by_content(part: str) -> str:
    """Name a part by its file's hash too, since two files can hold other code under one name."""
    file = split[0] if (split := split_name(part)) else None
    return f"{short_name(part)} in {file_hash(file) if file and file.is_file() else file}"


def _identity(model: ModelEntry) -> tuple[str | None, ...]:
    own = (model.file.sha256, model.file.attribute) if model.file else (model.fingerprint,)
    return (*own, model.processor.sha256 if model.processor else None)


def _shown(value: Any) -> Any:
    """Write a list without its order, and an absent value as a word."""
    if isinstance(value, list):
        return ", ".join(sorted(value)) or "none"
    return "none" if value is None else value
