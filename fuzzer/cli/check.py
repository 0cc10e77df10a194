from dataclasses import replace

import fuzzer
from fuzzer.cli.output import (
    Exit,
    Json,
    complain,
    finish,
    working,
    wrote,
)
from fuzzer.options import keywords
from fuzzer.options.proofs import CheckOptions


def check(options: CheckOptions, as_json: Json = False) -> None:
    from fuzzer.reporting.check.text import check_text

    with working(as_json):
        result = fuzzer.check(**keywords(replace(options, verbose=True)))
    code = Exit.CLEAN if result.holds else Exit.UNDECIDED
    if result.errors:
        complain(result.errors[0])
        code = Exit.BAD_INPUT
    elif any(answer.verdict == "violated" for answer in result.results):
        code = Exit.FOUND
    finish(
        as_json,
        result.to_json() if as_json else {},
        check_text(result) + wrote(options.report),
        code,
    )
