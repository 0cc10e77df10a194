import fuzzer
from fuzzer.cli.output import Json, finish, working
from fuzzer.options import keywords
from fuzzer.options.stored import ExportOptions


def export(options: ExportOptions, as_json: Json = False) -> None:
    from fuzzer.reporting.wording import counted

    with working(as_json):
        count = fuzzer.export(**keywords(options))
    files = list(map(str, options.files.values()))
    written = counted(count, "input" if options.npz else "finding")
    facts = {"file": files[0], "files": files, "findings": count}
    finish(as_json, facts, f"Wrote {written} to {', '.join(files)}.")
