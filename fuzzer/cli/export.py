from pathlib import Path
from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish, working


def export(
    directory: options.Directory,
    npz: Annotated[Path, Option(metavar="FILE", help="One row per finding.")],
    as_json: options.Json = False,
) -> None:
    """Write the findings' exact inputs to a file.

    Example: fuzz export fuzz-runs/nightly --npz findings.npz
    """
    from fuzzer.report.text import counted

    with working(as_json):
        count = fuzzer.export(directory, npz=npz)
    finish(
        as_json,
        {"file": str(npz), "findings": count},
        f"Wrote {counted(count, 'finding')} to {npz}.",
    )
