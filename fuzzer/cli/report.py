from pathlib import Path
from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish, working


def report(
    directory: options.Directory,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: report.html in that folder.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write a campaign as one HTML page. It may still be running."""
    with working(as_json):
        path = fuzzer.report(directory, out=out)
    finish(as_json, {"file": str(path)}, f"Wrote {path}.")
