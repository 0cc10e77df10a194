from collections.abc import Sequence
from typing import Any

from fuzzer.campaign.reopening import Overrides
from fuzzer.campaign.resuming import continued
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.options.types import PathLike
from fuzzer.reporting.results import Summary


def resume(
    directory: PathLike,
    *,
    time: float | str | None = None,
    executions: int | None = None,
    max_findings: int | None = None,
    model: Any = None,
    against: Any = None,
    parts: Sequence[Any] = (),
    workers: int | None = None,
    ray: str | None = None,
    isolate: bool = False,
    timeout: float | str | None = None,
    max_memory: int | str | None = None,
    max_disk: int | str | None = None,
    imports: PathLike | Sequence[PathLike] = (),
    trust: bool = False,
    verbose: bool = False,
) -> Summary:
    """Search for `time` more, or up to a total of `executions`; with neither, finish the budget.

    `model` and `against` are the same models in new places. `parts` are the objects that `run`
    was given. The workers and the limits are those of the last search, unless they are given.
    """
    execution = ExecutionOptions.parse(workers, ray, isolate, timeout, max_memory, max_disk)
    given = Overrides(model, against, parts, imports, trust, execution=execution)
    return continued(directory, given, (time, executions, max_findings), verbose)
