"""The `fuzz` command. Each verb parses its options, calls the API and prints."""

import atexit
import gc
import io
import sys
import traceback
from typing import Annotated

import typer

from fuzzer.cli import (
    certify,
    check,
    coverage,
    export,
    inspect,
    merge,
    minimize,
    report,
    reproduce,
    resume,
    run,
    status,
    verify,
)
from fuzzer.cli.examples import epilog
from fuzzer.cli.output import Exit
from fuzzer.cli.survival import outlive_the_model
from fuzzer.cli.values import SeveralWords

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for verb in (
    run.run,
    resume.resume,
    status.status,
    reproduce.reproduce,
    minimize.minimize,
    export.export,
    merge.merge,
    report.report,
    inspect.inspect,
    coverage.coverage,
    certify.certify,
    verify.verify,
    check.check,
):
    # Without a `short_help`, the list of verbs cuts each summary off.
    summary = (verb.__doc__ or "").partition("\n")[0]
    app.command(cls=SeveralWords, short_help=summary, epilog=epilog(verb.__name__))(verb)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"modelfuzz {version('modelfuzz')}")
        raise typer.Exit


@app.callback()
def fuzz(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Search for valid inputs that break a model. Try: fuzz run --objective nan"""


def _skip_needless_imports(words: list[str]) -> None:
    """Keras, XGBoost and LightGBM import scikit-learn if they can, which takes over a second.

    Only the user's own code or pickle can need it, and either shows on the command line.
    """
    if not any(word == "--trust" or ".py" in word or "--import" in word for word in words):
        sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]


def main() -> None:
    # Importing a runtime makes many objects that never become garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _skip_needless_imports(sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    outlive_the_model(sys.argv[1:])
    try:
        app(prog_name="fuzz")
    except Exception:
        traceback.print_exc()
        print("This is a fault in modelfuzz or in a plug-in, not in the model.", file=sys.stderr)
        sys.exit(Exit.FAULT)
