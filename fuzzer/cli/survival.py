"""Keep a command going when the model kills its process."""

import faulthandler
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import fuzzer
from fuzzer.cli.output import Exit, refuse
from fuzzer.processes import MEMORY, ProcessFailure
from fuzzer.processes.supervisor import SUPERVISOR, supervise
from fuzzer.reporting.narrator import Narrator

if TYPE_CHECKING:
    from fuzzer.options.types import Paths
    from fuzzer.reporting.results import Summary


def outlive_the_model(arguments: Sequence[str]) -> None:
    """Put a verb that runs a model under a supervisor, and return in the working process."""
    if (end := supervise(Narrator().tick)) is None:
        Narrator.is_active = SUPERVISOR.is_supervised
        if SUPERVISOR.failure:
            print(f"\n{SUPERVISOR.failure.notice}", file=sys.stderr)
            faulthandler.enable()  # If it was not the model, the next crash shows where.
        return
    if isinstance(end, ProcessFailure) and end.cause == MEMORY:
        message = f"The campaign {end}. Raise --max-memory, or give fewer seeds."
        refuse("--json" in arguments, message)
        end = Exit.BAD_INPUT
    elif isinstance(end, ProcessFailure):
        print(f"Something other than the model, perhaps a plug-in, {end}.", file=sys.stderr)
        end = Exit.FAULT
    os._exit(end)


def carry_on(ray: str | None, imports: "Paths" = ()) -> "Summary | None":
    """Resume the campaign that this command began before it was killed, if there is one."""
    if not (directory := SUPERVISOR.campaign):
        return None
    # Whatever code it names, this command has already run.
    return fuzzer.resume(directory, ray=ray, imports=imports, trust=True, verbose=True)
