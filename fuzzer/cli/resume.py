from pathlib import Path
from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli.output import (
    Directory,
    Executions,
    Json,
    MaxFindings,
    Trust,
    finish_summary,
    working,
)


def resume(
    directory: Directory,
    time: Annotated[
        str | None, Option(metavar="T", help="More search time: 30s, 12h, forever.")
    ] = None,
    executions: Executions = None,
    max_findings: MaxFindings = None,
    model: Annotated[
        Path | None, Option(metavar="PATH", help="The model file, if it has moved.")
    ] = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Continue a campaign; with no budget, finish the last one.

    Example: fuzz resume fuzz-runs/nightly --time 12h
    """
    with working(as_json):
        summary = fuzzer.resume(
            directory,
            time=time,
            executions=executions,
            max_findings=max_findings,
            model=model,
            trust=trust,
            verbose=True,
        )
    finish_summary(as_json, summary, searched=True)
