"""The options of `inspect` and `coverage`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from fuzzer.options import Option
from fuzzer.options.criteria import CoverageOptions, Profile
from fuzzer.options.shared import (
    SEED_FORMATS,
    CodeOptions,
    Labels,
    ModelArgument,
    ProcessorOptions,
    ReportFile,
    RuntimeOptions,
    ScalingOptions,
    Signature,
    SpecFile,
)
from fuzzer.options.types import (
    Data,
    Model,
    Names,
    PathLike,
)


@dataclass(frozen=True)
class InspectOptions(ScalingOptions, ProcessorOptions, CodeOptions):
    model: ModelArgument
    _: KW_ONLY
    seeds: Annotated[Data | None, Option("PATH", SEED_FORMATS)] = None
    labels: Labels = None
    spec: SpecFile = None
    write_spec: Annotated[
        PathLike | None, Option("FILE", "Draft a spec from the model and the seeds.")
    ] = None
    signature: Signature = None


@dataclass(frozen=True)
class MeasureOptions(
    CoverageOptions, ScalingOptions, RuntimeOptions, ProcessorOptions, CodeOptions
):
    """The options of the verb `coverage`."""

    model: ModelArgument
    _: KW_ONLY
    inputs: Annotated[Data, Option("PATH", "The test set, in any form of seeds.")]
    criterion: Annotated[
        Names,
        Option(
            "NAME",
            "neuron, kmnc, nbc, snac, tknc; ss, sv, vs, vv, ds, dv or mcdc for the six; ann; "
            "or all (repeatable). Default: the first five, as far as --profile allows.",
            repeatable=True,
        ),
    ] = ()
    profile: Profile = None
    radius: Annotated[float | None, Option("D", "Of ann's clusters. Default: by their spread.")] = (
        None
    )
    compare: Annotated[Model | None, Option("MODEL", "Another model of the same architecture.")] = (
        None
    )
    select: Annotated[
        int | None, Option("N", "Pick up to this many inputs that keep the coverage.")
    ] = None
    out: Annotated[PathLike | None, Option("FILE.npz", "Write the picked inputs.")] = None
    labels: Labels = None
    spec: SpecFile = None
    report: ReportFile = None
    verbose: bool = False
