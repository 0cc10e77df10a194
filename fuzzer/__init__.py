"""modelfuzz: search for valid inputs that break a model.

Names load on first use, so that importing this package imports no runtime.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corpus.schema import Finding
    from fuzzer.api.certify import certify
    from fuzzer.api.check import check
    from fuzzer.api.export import export
    from fuzzer.api.inspect import inspect
    from fuzzer.api.reproduce import reproduce
    from fuzzer.api.resume import resume
    from fuzzer.api.run import run
    from fuzzer.api.status import status
    from fuzzer.api.verify import verify
    from fuzzer.errors import InputError
    from fuzzer.objectives import Run, Verdict
    from fuzzer.report.results import Inspection, Replay, Reproduction, Summary

__all__ = [
    "Finding",
    "InputError",
    "Inspection",
    "Replay",
    "Reproduction",
    "Run",
    "Summary",
    "Verdict",
    "certify",
    "check",
    "export",
    "inspect",
    "reproduce",
    "resume",
    "run",
    "status",
    "verify",
]

_HOMES = {
    "Finding": "corpus.schema",
    "InputError": "fuzzer.errors",
    **dict.fromkeys(("Run", "Verdict"), "fuzzer.objectives"),
    **dict.fromkeys(("Inspection", "Replay", "Reproduction", "Summary"), "fuzzer.report.results"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fuzzer' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, f"fuzzer.api.{name}")), name)


def __dir__() -> list[str]:
    return __all__
