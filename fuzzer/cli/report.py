import fuzzer
from fuzzer.cli.output import Json, finish, working
from fuzzer.options import keywords
from fuzzer.options.stored import ReportOptions


def report(options: ReportOptions, as_json: Json = False) -> None:
    with working(as_json):
        path = fuzzer.report(**keywords(options))
    finish(as_json, {"file": str(path)}, f"Wrote {path}.")
