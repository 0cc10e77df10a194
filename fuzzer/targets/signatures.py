"""Which function of a TFLite file or a SavedModel is run."""

from collections.abc import Sequence
from pathlib import Path

from fuzzer.errors import InputError

SERVING = "serving_default"
UNRECORDED = ""
"""In a campaign stored before signatures could be chosen. It goes on with the function that it
began with: a TFLite file's first, or a SavedModel's `SERVING` or else its first."""


def chosen_signature(path: Path, names: Sequence[str], wanted: str | None) -> str | None:
    """Choose the signature to run; None if the file has none."""
    known = ", ".join(sorted(names)) or "none"
    if wanted and wanted not in names:
        raise InputError(
            f"{path} has no signature {wanted!r} (it has: {known}). Correct --signature."
        )
    if wanted or SERVING in names:
        return wanted or SERVING
    if len(names) > 1 and wanted != UNRECORDED:
        raise InputError(
            f"{path} has several signatures ({known}), and none is {SERVING}. "
            "Choose one with --signature."
        )
    return next(iter(names), None)


def signature_facts(names: Sequence[str], chosen: str | None, wanted: str | None) -> dict[str, str]:
    """Record the signature in the environment, if there was a choice."""
    return {"signature": chosen} if chosen and len(names) > 1 and wanted != UNRECORDED else {}
