from pathlib import Path
from typing import Annotated

from typer import Argument

import fuzzer
from fuzzer.cli.output import Json, finish_summary, working


def status(
    directory: Annotated[Path, Argument(metavar="DIR", help="The campaign's folder.")],
    as_json: Json = False,
) -> None:
    with working(as_json):
        summary = fuzzer.status(directory)
    finish_summary(as_json, summary, searched=False)
