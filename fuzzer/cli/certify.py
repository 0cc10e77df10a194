from dataclasses import replace
from typing import Annotated

import typer

import fuzzer
from fuzzer.cli.output import (
    Exit,
    Json,
    finish,
    working,
    wrote,
)
from fuzzer.options import keywords
from fuzzer.options.proofs import CertifyOptions

Verbose = Annotated[
    bool, typer.Option("--verbose", help="Show the margin's bounds at each radius tried.")
]


def certify(options: CertifyOptions, verbose: Verbose = False, as_json: Json = False) -> None:
    from fuzzer.reporting.certification import certification_text

    with working(as_json):
        result = fuzzer.certify(**keywords(replace(options, progress=True)))
    text = certification_text(result, verbose) + wrote(options.report)
    finish(as_json, result.to_json(verbose), text, Exit.FAULT if result.fault else Exit.CLEAN)
