import fuzzer
from fuzzer.cli.output import EXIT_CODES, Json, finish, working
from fuzzer.options import keywords
from fuzzer.options.stored import ReproduceOptions


def reproduce(options: ReproduceOptions, as_json: Json = False) -> None:
    from fuzzer.reporting.replays import reproduction_text

    with working(as_json):
        result = fuzzer.reproduce(**keywords(options))
    finish(as_json, result.to_json(), reproduction_text(result), EXIT_CODES[result.verdict])
