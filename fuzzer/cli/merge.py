from pathlib import Path
from typing import Annotated

from typer import Argument

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish_summary, working


def merge(
    out: Annotated[Path, Argument(metavar="OUT", help="The new campaign's folder.")],
    directories: Annotated[
        list[Path], Argument(metavar="DIR...", help="Campaigns on the same model.")
    ],
    as_json: options.Json = False,
) -> None:
    """Join campaigns into a new one, without their redundant entries."""
    with working(as_json):
        summary = fuzzer.merge(out, *directories)
    finish_summary(as_json, summary, searched=False)
