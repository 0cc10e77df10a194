"""The options of the verbs that open a stored campaign."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from fuzzer.options import Argument, Option
from fuzzer.options.search import BudgetOptions, ResourceOptions
from fuzzer.options.shared import CodeOptions, Directory
from fuzzer.options.types import (
    Duration,
    Model,
    Models,
    PathLike,
)

FindingId = Annotated[str | None, Argument("[ID]", "One finding. Default: all.")]


@dataclass(frozen=True, kw_only=True)
class ReopenOptions(CodeOptions):
    model: Annotated[Model | None, Option("PATH", "The model file, if it has moved.")] = None
    against: Annotated[
        Models | None,
        Option("PATH", "The other models' files, if they have moved.", repeatable=True),
    ] = None
    parts: Sequence[object] = ()
    """The objectives, mutators and other objects that `run` was given."""


@dataclass(frozen=True)
class ResumeOptions(BudgetOptions, ResourceOptions, ReopenOptions):
    directory: Directory
    _: KW_ONLY
    time: Annotated[Duration | None, Option("T", "More search time: 30s, 12h, forever.")] = None
    verbose: bool = False


@dataclass(frozen=True)
class ReproduceOptions(ReopenOptions):
    directory: Directory
    id: FindingId = None
    _: KW_ONLY
    model: Annotated[Model | None, Option("PATH", "Another model, such as a repaired one.")] = None
    against: Annotated[
        Models | None, Option("PATH", "Another model to compare with.", repeatable=True)
    ] = None
    device: Annotated[str | None, Option("auto|cpu|gpu", "Another device than the campaign's.")] = (
        None
    )


@dataclass(frozen=True)
class MinimizeOptions(ReopenOptions):
    directory: Directory
    id: FindingId = None
    _: KW_ONLY
    verbose: bool = False


@dataclass(frozen=True)
class RepairOptions(ReopenOptions):
    directory: Directory
    _: KW_ONLY
    out: Annotated[PathLike | None, Option("FILE", "Where to write the repaired model.")] = None
    time: Annotated[
        Duration | None, Option("T", "For all of its searches. Default: what they need.")
    ] = None
    min_margin: Annotated[
        float | None, Option("M", "The least confidence that fails. Default: the campaign's.")
    ] = None
    max_float: Annotated[
        float, Option("SHARE", "The most of the weights, or of the arithmetic, to keep in float32.")
    ] = 0.5
    report: Annotated[PathLike | None, Option("FILE", "Also write an HTML page.")] = None
    verbose: bool = False


@dataclass(frozen=True)
class ExportOptions:
    directory: Directory
    _: KW_ONLY
    npz: Annotated[PathLike | None, Option("FILE", "The exact inputs, a row each.")] = None
    pytest: Annotated[PathLike | None, Option("FILE", "A regression test.")] = None
    junit: Annotated[PathLike | None, Option("FILE", "A report for CI.")] = None
    bundle: Annotated[
        PathLike | None, Option("FILE", "A zip file with the models, for another machine.")
    ] = None

    @property
    def files(self) -> dict[str, Path]:
        """The files that were asked for, by their kind."""
        wanted = {
            "npz": self.npz,
            "pytest": self.pytest,
            "junit": self.junit,
            "bundle": self.bundle,
        }
        return {kind: Path(path) for kind, path in wanted.items() if path is not None}


@dataclass(frozen=True)
class ReportOptions:
    directory: Directory
    _: KW_ONLY
    out: Annotated[PathLike | None, Option("FILE", "Default: report.html in that folder.")] = None
