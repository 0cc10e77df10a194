"""The options of `run`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar

from fuzzer.options import Argument, Option, option_group
from fuzzer.options.criteria import CriterionOptions, Profile
from fuzzer.options.objective import PlainObjectiveOptions
from fuzzer.options.parsing import radii_by_name, sizes_by_axis
from fuzzer.options.search import BudgetOptions, PrecisionOptions, ResourceOptions, SearchOptions
from fuzzer.options.shared import (
    SEED_FORMATS,
    CodeOptions,
    Labels,
    ProcessorOptions,
    RuntimeOptions,
    ScalingOptions,
    SpecFile,
    range_option,
)
from fuzzer.options.types import (
    AxisRanges,
    CoverageParts,
    Data,
    Model,
    Models,
    MutatorParts,
    Names,
    ObjectivePart,
    OracleParts,
    PathLike,
    Radii,
    Ranges,
    RelationParts,
    SchedulerPart,
    Tokens,
)


@option_group
class DomainOptions:
    title: ClassVar = "Valid inputs"

    spec: SpecFile = None
    range: Annotated[Ranges, range_option("Valid values. Default: the seeds' own.")] = None
    epsilon: Annotated[
        Radii,
        Option(
            "[NAME] E",
            "How far an input may move: one, one per channel, or inf.",
            repeatable=True,
            parse=radii_by_name,
        ),
    ] = None
    norm: Annotated[
        str | float | None, Option("inf|2|1", "How --epsilon is measured. Default: inf.")
    ] = None
    constraint: Annotated[
        str | None, Option("NAME", "For pictures: natural, lighting, patch or dirt.")
    ] = None
    size: Annotated[
        AxisRanges | None,
        Option(
            "AXIS LOW HIGH",
            "The lengths of an axis, by its name or as INPUT:POSITION (repeatable).",
            repeatable=True,
            parse=sizes_by_axis,
        ),
    ] = None
    fixed_size: Annotated[bool, Option("", "Keep the seeds' shapes, though axes are free.")] = False
    mutate: Annotated[
        Names, Option("NAME", "Vary this integer input too, or the weights.", repeatable=True)
    ] = ()
    freeze: Annotated[
        Names, Option("NAME", "Keep this input or feature as it is.", repeatable=True)
    ] = ()


@option_group
class ObjectiveSources:
    """The objectives' options that name a model, code or a file, and so are stored otherwise."""

    title: ClassVar = PlainObjectiveOptions.title

    against: Annotated[
        Models | None,
        Option(
            "MODEL", "The other model, or float16, bfloat16 or int8 (repeatable).", repeatable=True
        ),
    ] = ()
    target: Annotated[
        int | str | None, Option("CLASS", "The wrong class to aim for. Default: any.")
    ] = None
    relation: Annotated[
        RelationParts,
        Option(
            "NAME", "Such as rotate:15, batch or 'increasing(y, x)' (repeatable).", repeatable=True
        ),
    ] = ()
    condition: Annotated[
        PathLike | None, Option("FORMULA|FILE", "The inputs that a property is about.")
    ] = None
    property: Annotated[
        PathLike | None, Option("FORMULA|FILE", "What must hold, such as 'y >= 0'.")
    ] = None
    block_list: Annotated[
        PathLike | Sequence[str] | None,
        Option("FILE", "Words that a model must not say, one a line."),
    ] = None
    vocabulary: Annotated[
        Tokens | None, Option("FILE", "A next-character model's characters, as JSON.")
    ] = None


@option_group
class FeedbackOptions:
    title: ClassVar = CriterionOptions.title

    coverage: Annotated[
        CoverageParts,
        Option(
            "NAME",
            "logits (the default), a layer (repeatable), a criterion, or none.",
            ("--coverage", "--criterion"),
            repeatable=True,
        ),
    ] = None
    threshold: Annotated[
        float | None, Option("D", "The distance that is new, or what a neuron must exceed.")
    ] = None
    profile: Profile = None


@option_group
class StrategyOptions:
    title: ClassVar = SearchOptions.title

    oracle: Annotated[
        OracleParts,
        Option(
            "NAME",
            "cert, branch, smt or FILE.py:NAME, to prove seeds (repeatable).",
            repeatable=True,
        ),
    ] = ()
    scheduler: Annotated[SchedulerPart, Option("NAME", "productive, recent or uniform.")] = (
        "productive"
    )
    mutators: Annotated[
        MutatorParts,
        Option("NAME", "Use only these. Default: all.", ("--mutator",), repeatable=True),
    ] = ()


@dataclass(frozen=True)
class RunOptions(
    BudgetOptions,
    ScalingOptions,
    DomainOptions,
    ObjectiveSources,
    PlainObjectiveOptions,
    ProcessorOptions,
    CodeOptions,
    RuntimeOptions,
    PrecisionOptions,
    StrategyOptions,
    SearchOptions,
    FeedbackOptions,
    CriterionOptions,
    ResourceOptions,
):
    """`--help` lists the `everyday` options, and then the rest in the order of these bases."""

    everyday: ClassVar = (
        "objective",
        "seeds",
        "labels",
        "against",
        "range",
        "epsilon",
        "time",
        "baseline",
        "out",
        "as_json",
    )

    model: Annotated[
        Model | None,
        Argument("[MODEL]", "A file, a folder, hf:NAME or FILE.py:NAME. Omit it for an example."),
    ] = None
    _: KW_ONLY
    objective: Annotated[
        ObjectivePart,
        Option(
            "NAME",
            "nan (the default), quantization, differential, misclassification, metamorphic, "
            "property, text, coverage, or FILE.py:NAME.",
        ),
    ] = None
    seeds: Annotated[
        Data | None, Option("PATH", f"{SEED_FORMATS} Or an earlier campaign's folder.")
    ] = None
    labels: Labels = None
    baseline: Annotated[
        PathLike | None, Option("DIR", "Fail only on what is new or worse since that campaign.")
    ] = None
    out: Annotated[PathLike | None, Option("DIR", "Default: a new folder in fuzz-runs/.")] = None
    verbose: bool = False
