from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish_summary, working


def resume(
    directory: options.Directory,
    time: Annotated[
        str | None, Option(metavar="T", help="More search time: 30s, 12h, forever.")
    ] = None,
    executions: options.Executions = None,
    max_findings: options.MaxFindings = None,
    model: options.MovedModel = None,
    against: options.MovedAgainst = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Continue a campaign; with no budget, finish the last one."""
    with working(as_json):
        summary = fuzzer.resume(
            directory,
            time=time,
            executions=executions,
            max_findings=max_findings,
            model=model,
            against=against,
            imports=imports or (),
            trust=trust,
            verbose=True,
        )
    finish_summary(as_json, summary, searched=True)
