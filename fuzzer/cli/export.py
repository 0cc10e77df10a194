from pathlib import Path
from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish, working


def export(
    directory: options.Directory,
    npz: Annotated[
        Path | None, Option(metavar="FILE", help="The exact inputs, a row each.")
    ] = None,
    pytest: Annotated[Path | None, Option(metavar="FILE", help="A regression test.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="A report for CI.")] = None,
    bundle: Annotated[
        Path | None, Option(metavar="FILE", help="A zip file with the models, for another machine.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write the findings to a file."""
    from fuzzer.reporting.wording import counted

    with working(as_json):
        count = fuzzer.export(directory, npz=npz, pytest=pytest, junit=junit, bundle=bundle)
    files = [str(path) for path in (npz, pytest, junit, bundle) if path]
    facts = {"file": files[0], "files": files, "findings": count}
    finish(
        as_json,
        facts,
        f"Wrote {counted(count, 'input' if npz else 'finding')} to {', '.join(files)}.",
    )
