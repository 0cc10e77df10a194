from dataclasses import replace

import fuzzer
from fuzzer.cli.output import (
    Json,
    finish_summary,
    working,
)
from fuzzer.cli.survival import carry_on
from fuzzer.options import keywords
from fuzzer.options.run import RunOptions


def run(options: RunOptions, as_json: Json = False) -> None:
    with working(as_json):
        summary = carry_on(options.ray) or fuzzer.run(**keywords(replace(options, verbose=True)))
    finish_summary(as_json, summary, searched=True)
