from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish_summary, working
from fuzzer.cli.survival import carry_on


def resume(
    directory: options.Directory,
    time: Annotated[
        str | None, Option(metavar="T", help="More search time: 30s, 12h, forever.")
    ] = None,
    executions: options.Executions = None,
    max_findings: options.MaxFindings = None,
    model: options.MovedModel = None,
    against: options.MovedAgainst = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    timeout: options.Timeout = None,
    max_memory: options.MaxMemory = None,
    max_disk: options.MaxDisk = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Continue a campaign; with no budget, finish the last one."""
    with working(as_json):
        summary = carry_on(ray, imports) or fuzzer.resume(
            directory,
            time=time,
            executions=executions,
            max_findings=max_findings,
            model=model,
            against=against,
            workers=workers,
            ray=ray,
            timeout=timeout,
            max_memory=max_memory,
            max_disk=max_disk,
            imports=imports or (),
            trust=trust,
            verbose=True,
        )
    finish_summary(as_json, summary, searched=True)
