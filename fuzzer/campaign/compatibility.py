"""Whether campaigns asked the same question of the same model, and so can be merged.

A baseline has the opposite freedom: its model may differ, but not its seeds or its way to search.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from corpus.store import Store
from fuzzer.engine.settings import Settings
from fuzzer.errors import InputError
from fuzzer.inputs.code import short_name, split_name
from fuzzer.record.models import file_hash

_HINTS = {
    "domain": " Where a default comes from the seeds, give it with --range, --epsilon or --spec.",
    "calibration": " Where a default comes from the seeds, give it with --tolerance or --profile.",
}


def require_alike(stores: Sequence[Store], names: Sequence[str]) -> None:
    metas = [store.meta() for store in stores]
    for meta, name in zip(metas, names, strict=True):
        if meta.get("excerpt"):
            raise InputError(f"{name} holds only findings. Name the whole campaign.")
        if meta["corpus_size"] < meta["seeds"]:
            raise InputError(f"{name} has not yet run all its seeds. Resume it first.")
        first = _question(metas[0])
        for what, value in _question(meta).items():
            if value != first[what]:
                raise InputError(
                    f"{name} has another {what} than {names[0]}, so they cannot be merged. "
                    f"Merge campaigns that agree in it.{_HINTS.get(what, '')}"
                )


def _question(meta: Mapping[str, Any]) -> dict[str, Any]:
    settings = Settings.from_json(meta["settings"])
    aim = replace(settings.aim, against=(), relation=list(map(_part, settings.aim.relation)))
    calibration = meta.get("calibration", {})
    return {
        "model": _identity(meta),
        "signature": meta["environment"].get("signature"),
        "objective": (_part(settings.objective), settings.gradients, settings.precision),
        "model to compare with": [
            each["twin"] or _identity(each) for each in meta.get("against", ())
        ],
        **{f"--{key.replace('_', '-')}": _plain(value) for key, value in vars(aim).items()},
        "coverage": (
            list(map(_part, settings.coverage)),
            settings.rules,
            meta["coverage_width"],
        ),
        "domain": meta["domain"],
        "set of goals": meta["goals"],
        # These two guide a search, and decide no verdict.
        "calibration": {
            key: value
            for key, value in calibration.items()
            if not key.startswith(("noise", "unchanged seeds"))
        },
    }


def _part(name: str) -> str:
    """Two files can hold different code under one name."""
    file = split[0] if (split := split_name(name)) else None
    return f"{short_name(name)} in {file_hash(file) if file and file.is_file() else file}"


def _identity(entry: Mapping[str, Any]) -> tuple[Any, ...]:
    record = entry["model"]
    return (record["sha256"], record["attribute"]) if record else (entry["fingerprint"],)


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
