import fuzzer
from fuzzer.cli.output import Exit, Json, finish, working, wrote
from fuzzer.options import keywords
from fuzzer.options.proofs import VerifyOptions

_EXITS = {"holds": Exit.CLEAN, "violated": Exit.FOUND, "unknown": Exit.UNDECIDED}


def verify(options: VerifyOptions, as_json: Json = False) -> None:
    from fuzzer.reporting.verification.text import verification_text

    with working(as_json):
        result = fuzzer.verify(**keywords(options))
    ends = [
        end for each in (result.extremes or {}).values() for end in (each.minimum, each.maximum)
    ]
    code = _EXITS[result.verdict or ("holds" if all(end.exact for end in ends) else "unknown")]
    finish(
        as_json,
        result.to_json(),
        verification_text(result) + wrote(options.result_file) + wrote(options.report),
        code,
    )
