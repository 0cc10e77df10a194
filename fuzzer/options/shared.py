"""The options that several verbs have."""

from functools import partial
from typing import Annotated, ClassVar

from fuzzer.options import Argument, Option, option_group
from fuzzer.options.parsing import numbers, ranges_by_name
from fuzzer.options.types import Data, Model, PathLike, Paths, PerChannel, Spec

SEED_FORMATS = "Real inputs: .npy, .npz, IDX, .csv, .xlsx, .parquet, .txt, pictures or sound."

ModelArgument = Annotated[Model, Argument("MODEL", "A file, a folder, hf:NAME or FILE.py:NAME.")]
Directory = Annotated[PathLike, Argument("DIR", "The campaign's folder.")]
Labels = Annotated[Data | None, Option("PATH|KEY", "A file, an array or a column.")]
SpecFile = Annotated[Spec, Option("FILE", "The valid values of each feature or input.")]
Signature = Annotated[
    str | None, Option("NAME", "Of a TFLite file or a SavedModel. Default: serving_default.")
]
Threads = Annotated[int | None, Option("N", "How many to use. Default: all.")]
DecisionThreshold = Annotated[
    float | None, Option("T", "Above which a score means yes. Default: the model's own.")
]
ReportFile = Annotated[PathLike | None, Option("FILE", "Also write the result as an HTML page.")]


def range_option(help: str) -> Option:
    return Option("[NAME] LOW HIGH", help, repeatable=True, parse=ranges_by_name)


def per_channel_option(name: str, metavar: str, help: str) -> Option:
    return Option(metavar, help, parse=partial(numbers, name))


@option_group
class ScalingOptions:
    title: ClassVar = "Scaling the seeds"

    scale: Annotated[
        PerChannel, per_channel_option("--scale", "S", "Multiply the seeds, as by 1/255.")
    ] = None
    mean: Annotated[
        PerChannel, per_channel_option("--mean", "M", "Then subtract: one, or one per channel.")
    ] = None
    std: Annotated[
        PerChannel, per_channel_option("--std", "S", "Then divide: one, or one per channel.")
    ] = None


@option_group
class RuntimeOptions:
    title: ClassVar = "Running the model"

    signature: Signature = None
    threads: Threads = None
    device: Annotated[str, Option("auto|cpu|gpu", "Where the model runs.")] = "auto"


@option_group
class ProcessorOptions:
    title: ClassVar = RuntimeOptions.title

    processor: Annotated[
        PathLike | None,
        Option("hf:NAME|DIR", "A tokenizer or processor. Default: the one beside the model."),
    ] = None


@option_group
class CodeOptions:
    title: ClassVar = RuntimeOptions.title

    imports: Annotated[
        Paths,
        Option("FILE.py", "Defines custom layers or classes.", ("--import",), repeatable=True),
    ] = ()
    trust: Annotated[
        bool, Option("", "Allow pickles, a model's own code, and files that a campaign names.")
    ] = False
