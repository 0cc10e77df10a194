"""The options that several verbs share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Directory = Annotated[Path, Argument(metavar="DIR", help="The campaign's folder.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Trust = Annotated[
    bool, Option("--trust", help="Allow pickles, Lambda layers, and files that a campaign names.")
]
Imports = Annotated[
    list[Path] | None,
    Option("--import", metavar="FILE.py", help="Defines custom layers or classes."),
]
Executions = Annotated[int | None, Option(metavar="N", help="Stop at this many in total.")]
MaxFindings = Annotated[int | None, Option(metavar="N", help="Stop at this many in total.")]
Seeds = Annotated[
    Path | None,
    Option(
        metavar="PATH", help="Real inputs: .npy, .npz, IDX, .csv, .tsv, .parquet, .txt or pictures."
    ),
]
Labels = Annotated[str | None, Option(metavar="PATH|KEY", help="A file, an array or a column.")]
Spec = Annotated[
    Path | None, Option(metavar="FILE", help="The valid values of each feature or input.")
]
Scale = Annotated[str | None, Option(metavar="S", help="Multiply the seeds, as by 1/255.")]
Mean = Annotated[str | None, Option(metavar="M", help="Then subtract: one, or one per channel.")]
Std = Annotated[str | None, Option(metavar="S", help="Then divide: one, or one per channel.")]
FindingId = Annotated[str | None, Argument(metavar="[ID]", help="One finding. Default: all.")]
MovedModel = Annotated[str | None, Option(metavar="PATH", help="The model file, if it has moved.")]
MovedAgainst = Annotated[
    list[str] | None, Option(metavar="PATH", help="The other models' files, if they have moved.")
]
ModelPath = Annotated[
    str, Argument(metavar="MODEL", help="A model file or folder, or FILE.py:NAME.")
]
Signature = Annotated[
    str | None,
    Option(metavar="NAME", help="Of a TFLite file or a SavedModel. Default: serving_default."),
]
DecisionThreshold = Annotated[
    float | None,
    Option(metavar="T", help="Above which a score means yes. Default: the model's own."),
]
Threads = Annotated[int | None, Option(metavar="N", help="For the model. Default: all.")]
Device = Annotated[str, Option(metavar="auto|cpu|gpu", help="Where the model runs.")]
ReportFile = Annotated[
    Path | None, Option("--report", metavar="FILE", help="Also write the result as an HTML page.")
]

Workers = Annotated[int | None, Option(metavar="N", help="Processes that search. Default: 1.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run the workers on this Ray cluster.")]
Timeout = Annotated[
    str | None,
    Option(metavar="T", help="An input that takes longer hangs. Default: 10s, or by the model."),
]
MaxMemory = Annotated[
    str | None, Option(metavar="SIZE", help="Per process, such as 8GB. Default: by the machine.")
]
MaxDisk = Annotated[
    str | None, Option(metavar="SIZE", help="For the store. Default: 16GiB beside the seeds.")
]

Scaled = Annotated[
    bool, Option("--scaled", help="Scale each layer to 0..1 per input, as DeepXplore does.")
]
PerUnit = Annotated[bool, Option("--per-unit", help="A neuron is each cell, not each channel.")]
Profile = Annotated[
    Path | None, Option(metavar="PATH", help="Inputs that set each neuron's usual range.")
]
Sections = Annotated[int, Option(metavar="K", help="Of that range, for kmnc.")]
Top = Annotated[int, Option(metavar="K", help="The strongest neurons of a layer, for tknc.")]
ValueRatio = Annotated[float | None, Option(metavar="R", help="MC/DC's value change. Default: 2.")]
ValueChange = Annotated[float | None, Option(metavar="A", help="The same, as an amount.")]
Distance = Annotated[float, Option(metavar="D", help="How near a layer stays, for ds and dv.")]
