"""modelfuzz: search for valid inputs that break a model.

Names load on first use, so that importing this package imports no runtime.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzer.processes.settings import restoring_settings

if TYPE_CHECKING:
    from corpus.schema import Finding
    from fuzzer.api.certify import certify
    from fuzzer.api.check import check
    from fuzzer.api.coverage import coverage
    from fuzzer.api.export import export
    from fuzzer.api.inspect import inspect
    from fuzzer.api.merge import merge
    from fuzzer.api.minimize import minimize
    from fuzzer.api.repair import repair
    from fuzzer.api.report import report
    from fuzzer.api.reproduce import reproduce
    from fuzzer.api.resume import resume
    from fuzzer.api.run import run
    from fuzzer.api.status import status
    from fuzzer.api.verify import verify
    from fuzzer.errors import InputError
    from fuzzer.graph import Graph, Op
    from fuzzer.objectives import Cause, Run, Verdict
    from fuzzer.objectives.context import ObjectiveContext
    from fuzzer.objectives.protocols import Obligation
    from fuzzer.objectives.relations import Relation
    from fuzzer.objectives.traits import Traits
    from fuzzer.oracles import Answer, Oracle
    from fuzzer.reporting.certification import Certification
    from fuzzer.reporting.check import Check
    from fuzzer.reporting.coverage import CoverageReport
    from fuzzer.reporting.inspection import Inspection
    from fuzzer.reporting.repair import Repair
    from fuzzer.reporting.replays import Minimization, Replay, Reproduction
    from fuzzer.reporting.results import Summary
    from fuzzer.reporting.verification import Verification
    from fuzzer.verification.running import violates

__all__ = [
    "Answer",
    "Cause",
    "Certification",
    "Check",
    "CoverageReport",
    "Finding",
    "Graph",
    "InputError",
    "Inspection",
    "Minimization",
    "ObjectiveContext",
    "Obligation",
    "Op",
    "Oracle",
    "Relation",
    "Repair",
    "Replay",
    "Reproduction",
    "Run",
    "Summary",
    "Traits",
    "Verdict",
    "Verification",
    "certify",
    "check",
    "coverage",
    "export",
    "inspect",
    "merge",
    "minimize",
    "repair",
    "report",
    "reproduce",
    "resume",
    "run",
    "status",
    "verify",
    "violates",
]

_HOMES = {
    "Finding": "corpus.schema",
    "InputError": "fuzzer.errors",
    "Graph": "fuzzer.graph",
    "Op": "fuzzer.graph",
    "Cause": "fuzzer.objectives",
    "ObjectiveContext": "fuzzer.objectives.context",
    "Obligation": "fuzzer.objectives.protocols",
    "Traits": "fuzzer.objectives.traits",
    "Run": "fuzzer.objectives",
    "Verdict": "fuzzer.objectives",
    "Relation": "fuzzer.objectives.relations",
    "Answer": "fuzzer.oracles",
    "Oracle": "fuzzer.oracles",
    "Certification": "fuzzer.reporting.certification",
    "Check": "fuzzer.reporting.check",
    "CoverageReport": "fuzzer.reporting.coverage",
    "Inspection": "fuzzer.reporting.inspection",
    "Minimization": "fuzzer.reporting.replays",
    "Repair": "fuzzer.reporting.repair",
    "Replay": "fuzzer.reporting.replays",
    "Reproduction": "fuzzer.reporting.replays",
    "Summary": "fuzzer.reporting.results",
    "Verification": "fuzzer.reporting.verification",
    "violates": "fuzzer.verification.running",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'fuzzer' has no attribute {name!r}")
    value = getattr(import_module(_HOMES.get(name, f"fuzzer.api.{name}")), name)
    if not isinstance(value, type):
        from fuzzer.reporting.narrator import narrated_if_asked

        value = restoring_settings()(narrated_if_asked(value))
        value.__module__ = __name__  # Where pickle looks for it.
    return globals().setdefault(name, value)


def __dir__() -> list[str]:
    return __all__
