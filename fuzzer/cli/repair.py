import fuzzer
from fuzzer.cli.output import EXIT_CODES, Json, finish, working
from fuzzer.options import keywords
from fuzzer.options.stored import RepairOptions


def repair(options: RepairOptions, as_json: Json = False) -> None:
    from fuzzer.reporting.repair import repair_text

    with working(as_json):
        result = fuzzer.repair(**keywords(options))
    finish(as_json, result.to_json(), repair_text(result), EXIT_CODES[result.verdict])
