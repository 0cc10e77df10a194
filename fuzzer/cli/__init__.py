"""The `fuzz` command. Each verb parses its options, calls the API and prints."""

import atexit
import gc
import io
import sys
import traceback
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from fuzzer.cli.examples import epilog
from fuzzer.cli.output import Exit
from fuzzer.reporting.narrator import narrate_from_a_process

VERBS = {
    "run": "Start a campaign: search for valid inputs that break a model.",
    "resume": "Continue a campaign; with no budget, finish the last one.",
    "status": "Show a campaign's progress and findings, also while it runs.",
    "reproduce": "Run a campaign's findings again. DIR may be a bundle.",
    "minimize": "Shrink findings toward their seeds, keeping the originals.",
    "repair": "Write a model without a campaign's findings, and search it again.",
    "export": "Write the findings to a file.",
    "merge": "Join campaigns into a new one, without their redundant entries.",
    "report": "Write a campaign as one HTML page. It may still be running.",
    "inspect": "Show a model's inputs, outputs, layers and risky operations.",
    "coverage": "Measure how thoroughly a test set exercises a network.",
    "certify": "Prove how far each input can move before its class can change.",
    "verify": "Prove a property for every valid input, or find a counterexample.",
    "check": "Model-check timed automata, such as the safety logic around a model.",
}
"""Each is the function of that name, in the module of that name."""
_SUPERVISED = ("run", "resume", "reproduce", "minimize")


@cache
def _command(name: str) -> TyperCommand:
    from fuzzer.cli.commands import build_command

    summary = VERBS[name]
    verb = getattr(import_module(f"fuzzer.cli.{name}"), name)
    return build_command(name, verb, summary, epilog(name))


class _LazyCommands(Mapping[str, TyperCommand]):
    """Builds only the command that is used, so that no verb waits for the others' options."""

    def __getitem__(self, name: str) -> TyperCommand:
        return _command(name)

    def __iter__(self) -> Iterator[str]:
        return iter(VERBS)

    def __len__(self) -> int:
        return len(VERBS)


class _Fuzz(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _LazyCommands()  # type: ignore[assignment]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(VERBS.items()))


app = typer.Typer(
    cls=_Fuzz,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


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
    """Hide scikit-learn, which Keras, XGBoost and LightGBM would take over a second to import.

    Only the user's own code or pickle can need it, and either shows on the command line.
    """
    if not any(word == "--trust" or ".py" in word or "--import" in word for word in words):
        sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    if words[:1] == ["check"]:  # Numba would spend a quarter of the start-up on finding BLAS.
        sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]


def main() -> None:
    # Importing a runtime makes many objects that never become garbage.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _skip_needless_imports(sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:] and sys.argv[1] in _SUPERVISED:
        from fuzzer.cli.survival import outlive_the_model

        outlive_the_model(sys.argv[1:])
    elif sys.argv[1:] and sys.argv[1] in VERBS:
        narrate_from_a_process()
    try:
        app(prog_name="fuzz")
    except Exception:
        traceback.print_exc()
        print("This is a fault in modelfuzz or in a plug-in, not in the model.", file=sys.stderr)
        sys.exit(Exit.FAULT)
