import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import Exit, finish, working


def minimize(
    directory: options.Directory,
    finding: options.FindingId = None,
    model: options.MovedModel = None,
    against: options.MovedAgainst = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Shrink findings toward their seeds, keeping the originals."""
    from fuzzer.reporting.text import minimization_text

    with working(as_json):
        result = fuzzer.minimize(
            directory,
            finding,
            model=model,
            against=against,
            imports=imports or (),
            trust=trust,
            verbose=True,
        )
    code = Exit.UNDECIDED if result.not_reproduced and not result.findings else Exit.CLEAN
    finish(as_json, result.to_json(), minimization_text(result), code)
