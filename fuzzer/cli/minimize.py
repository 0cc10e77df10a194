from dataclasses import replace

import fuzzer
from fuzzer.cli.output import (
    Exit,
    Json,
    finish,
    working,
)
from fuzzer.options import keywords
from fuzzer.options.stored import MinimizeOptions


def minimize(options: MinimizeOptions, as_json: Json = False) -> None:
    from fuzzer.reporting.replays import minimization_text

    with working(as_json):
        result = fuzzer.minimize(**keywords(replace(options, verbose=True)))
    code = Exit.UNDECIDED if result.not_reproduced and not result.findings else Exit.CLEAN
    finish(as_json, result.to_json(), minimization_text(result), code)
