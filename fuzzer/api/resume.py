from dataclasses import replace

from fuzzer.campaign.lifecycle import Campaign, search
from fuzzer.campaign.opening import Overrides
from fuzzer.engine.execution import ExecutionOptions
from fuzzer.options import takes
from fuzzer.options.stored import ResumeOptions
from fuzzer.reporting.results import Summary


@takes(ResumeOptions)
def resume(options: ResumeOptions) -> Summary:
    """Search for `time` more, or up to a total of `executions`; with neither, finish the budget.

    `model` and `against` are the same models in new places. `parts` are the objects that `run`
    was given. The workers and the limits are those of the last search, unless they are given.
    """
    overrides = replace(Overrides.of(options), execution=ExecutionOptions.parse(options))
    more = options if options.has_budget else None
    return search(Campaign.open(options.directory, overrides, more), options.verbose)
