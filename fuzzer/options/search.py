"""The options of a search, which `run` starts and `resume` continues."""

from typing import Annotated, ClassVar

from fuzzer.options import Option, option_group
from fuzzer.options.shared import RuntimeOptions
from fuzzer.options.types import Duration, Size


@option_group
class BudgetOptions:
    title: ClassVar = "Budget"

    time: Annotated[
        Duration | None, Option("T", "Search time: 30s (the default), 12h, forever.")
    ] = None
    executions: Annotated[int | None, Option("N", "Stop at this many in total.")] = None
    max_findings: Annotated[int | None, Option("N", "Stop at this many in total.")] = None

    @property
    def has_budget(self) -> bool:
        return (self.time, self.executions, self.max_findings) != (None, None, None)


@option_group
class PrecisionOptions:
    title: ClassVar = RuntimeOptions.title

    precision: Annotated[
        str | None, Option("NAME", "Run the model in float16, bfloat16 or autocast.")
    ] = None
    gradients: Annotated[bool, Option("", "Also look for non-finite gradients.")] = False


@option_group
class SearchOptions:
    """Options that a campaign's `Settings` hold as they are given."""

    title: ClassVar = "Search"

    seed: Annotated[int, Option("N", "The random seed.")] = 0
    guidance: Annotated[bool, Option("", "Descend the distance to failing.")] = True
    index: Annotated[str, Option("faiss|flann", "The nearest-neighbour index.")] = "faiss"
    batch_size: Annotated[int | None, Option("N", "Default: by the model's size.")] = None
    max_corpus: Annotated[
        int | None, Option("N", "Entries beyond the seeds. Default: at most 2 GB.")
    ] = None


@option_group
class ResourceOptions:
    title: ClassVar = "Workers and limits"

    workers: Annotated[int | None, Option("N", "Processes that search. Default: 1.")] = None
    ray: Annotated[str | None, Option("ADDRESS", "Run the workers on this Ray cluster.")] = None
    timeout: Annotated[
        Duration | None,
        Option("T", "An input that takes longer hangs. Default: 10s, or by the model."),
    ] = None
    max_memory: Annotated[
        Size | None, Option("SIZE", "Per process, such as 8GB. Default: by the machine.")
    ] = None
    max_disk: Annotated[
        Size | None, Option("SIZE", "For the store. Default: 16GiB beside the seeds.")
    ] = None
    isolate: bool = False
    """Whether each model runs in a process of its own. The command does so when it must."""
