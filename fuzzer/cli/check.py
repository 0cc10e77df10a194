from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import Exit, complain, finish, working, wrote


def check(
    model: Annotated[Path, Argument(metavar="MODEL", help="An UPPAAL model: .xml or .xta.")],
    query: Annotated[
        list[str] | None,
        Option(metavar="Q", help="Repeatable. By default, the queries stored with the model."),
    ] = None,
    queries: Annotated[Path | None, Option(metavar="FILE", help="A .q file.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For all the queries together.")
    ] = None,
    memory: Annotated[
        float | None, Option(metavar="MB", help="For stored states. By default, 3/4 of memory.")
    ] = None,
    report: options.ReportFile = None,
    as_json: options.Json = False,
) -> None:
    """Model-check timed automata, such as the safety logic around a model."""
    from fuzzer.reporting.check.text import check_text

    with working(as_json):
        result = fuzzer.check(
            model,
            query=query or (),
            queries=queries,
            timeout=timeout,
            memory=memory,
            verbose=True,
            report=report,
        )
    code = Exit.CLEAN if result.holds else Exit.UNDECIDED
    if result.errors:
        complain(result.errors[0])
        code = Exit.BAD_INPUT
    elif any(answer.verdict == "violated" for answer in result.results):
        code = Exit.FOUND
    finish(as_json, result.to_json() if as_json else {}, check_text(result) + wrote(report), code)
