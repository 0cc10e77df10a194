"""The options of `certify`, `verify` and `check`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from fuzzer.options import Argument, Option
from fuzzer.options.shared import (
    CodeOptions,
    DecisionThreshold,
    Labels,
    ModelArgument,
    ReportFile,
    ScalingOptions,
    Signature,
    SpecFile,
    Threads,
    per_channel_option,
    range_option,
)
from fuzzer.options.types import (
    Data,
    Duration,
    Model,
    OraclePart,
    PathLike,
    PerChannel,
    Ranges,
)


@dataclass(frozen=True)
class CertifyOptions(ScalingOptions, CodeOptions):
    model: Annotated[Model, Argument("MODEL", "A classifier's file, or FILE.py:NAME.")]
    _: KW_ONLY
    inputs: Annotated[
        Data, Option("PATH", "In any format that run reads.", ("--inputs", "--seeds"))
    ]
    labels: Labels = None
    norm: Annotated[str | float, Option("inf|2|1", "How distance is measured.")] = "inf"
    range: Annotated[Ranges, range_option("Clip the ball. Default: no clipping.")] = None
    target: Annotated[int | None, Option("CLASS", "Only against this class. Default: all.")] = None
    method: Annotated[str, Option("NAME", "linear; optimized, which is tighter; or complete.")] = (
        "linear"
    )
    timeout: Annotated[
        Duration, Option("T", "Per input, for --method complete and for fuzzing.")
    ] = "30s"
    attack: Annotated[bool, Option("", "Look for the nearest counterexample too.")] = True
    decision_threshold: DecisionThreshold = None
    signature: Signature = None
    threads: Threads = None
    device: Annotated[str, Option("auto|cpu|gpu", "For linear bounds.")] = "auto"
    report: ReportFile = None
    progress: bool = False


@dataclass(frozen=True)
class VerifyOptions(CodeOptions):
    model: ModelArgument
    _: KW_ONLY
    seeds: Annotated[
        Data | None, Option("PATH", "Real rows, whose limits and categories say what is valid.")
    ] = None
    spec: SpecFile = None
    range: Annotated[Ranges, range_option("Valid values. It overrides the spec.")] = None
    mean: Annotated[PerChannel, per_channel_option("--mean", "M", "Subtract it from --range.")] = (
        None
    )
    std: Annotated[PerChannel, per_channel_option("--std", "S", "Then divide --range by it.")] = (
        None
    )
    condition: Annotated[
        PathLike | None, Option("C", "Which inputs are meant: a formula or a file.")
    ] = None
    property: Annotated[
        PathLike | None, Option("P", "What must be true of them: a formula or a file.")
    ] = None
    config: Annotated[
        PathLike | None, Option("FILE", "A DeepSaucer config.json that names all three.")
    ] = None
    vnnlib: Annotated[
        PathLike | None, Option("FILE", "Or a VNN-LIB file, which may be gzipped.")
    ] = None
    result_file: Annotated[
        PathLike | None, Option("FILE", "Also answer --vnnlib in the format of VNN-COMP.")
    ] = None
    oracle: Annotated[
        OraclePart, Option("NAME", "branch, smt, cert or FILE.py:NAME. Default: branch, then smt.")
    ] = None
    ranges: Annotated[bool, Option("", "Give boxes outside which the property is proved.")] = False
    extremes: Annotated[bool, Option("", "Give each output's minimum and maximum.")] = False
    timeout: Annotated[
        Duration | None, Option("T", "For all of the work. Default: 5m, or 30s of fuzzing.")
    ] = None
    decision_threshold: DecisionThreshold = None
    signature: Signature = None
    threads: Threads = None
    report: ReportFile = None
    verbose: bool = False


@dataclass(frozen=True)
class CheckOptions:
    model: Annotated[PathLike, Argument("MODEL", "An UPPAAL model: .xml or .xta.")]
    _: KW_ONLY
    query: Annotated[
        str | Iterable[str],
        Option("Q", "Repeatable. By default, the queries stored with the model.", repeatable=True),
    ] = ()
    queries: Annotated[PathLike | None, Option("FILE", "A .q file.")] = None
    timeout: Annotated[
        Duration | None, Option("T", "For all the queries together, such as 30s or 10m.")
    ] = None
    memory: Annotated[
        float | None, Option("MB", "For stored states. By default, 3/4 of memory.")
    ] = None
    report: ReportFile = None
    verbose: bool = False
