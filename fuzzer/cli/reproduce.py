from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import EXIT_CODES, finish, working


def reproduce(
    directory: options.Directory,
    finding: options.FindingId = None,
    model: Annotated[
        str | None, Option(metavar="PATH", help="Another model, such as a repaired one.")
    ] = None,
    against: Annotated[
        list[str] | None, Option(metavar="PATH", help="Another model to compare with.")
    ] = None,
    device: Annotated[
        str | None, Option(metavar="auto|cpu|gpu", help="Another device than the campaign's.")
    ] = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Run a campaign's findings again. DIR may be a bundle."""
    from fuzzer.reporting.text import reproduction_text

    with working(as_json):
        result = fuzzer.reproduce(
            directory,
            finding,
            model=model,
            against=against,
            imports=imports or (),
            trust=trust,
            device=device,
        )
    finish(as_json, result.to_json(), reproduction_text(result), EXIT_CODES[result.verdict])
