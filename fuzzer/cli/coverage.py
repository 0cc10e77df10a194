import fuzzer
from fuzzer.cli.output import Json, finish, working, wrote
from fuzzer.options import keywords
from fuzzer.options.analysis import MeasureOptions


def coverage(options: MeasureOptions, as_json: Json = False) -> None:
    from fuzzer.reporting.coverage import coverage_text

    with working(as_json):
        result = fuzzer.coverage(**keywords(options))
    finish(
        as_json,
        result.to_json(),
        coverage_text(result) + wrote(options.out) + wrote(options.report),
    )
