from pathlib import Path
from typing import Annotated

from typer import Argument

import fuzzer
from fuzzer.cli.output import Json, finish_summary, working


def merge(
    out: Annotated[Path, Argument(metavar="OUT", help="The new campaign's folder.")],
    directories: Annotated[
        list[Path], Argument(metavar="DIR...", help="Campaigns on the same model.")
    ],
    as_json: Json = False,
) -> None:
    with working(as_json):
        summary = fuzzer.merge(out, *directories)
    finish_summary(as_json, summary, searched=False)
