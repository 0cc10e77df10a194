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
