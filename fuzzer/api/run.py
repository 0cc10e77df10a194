from dataclasses import replace

from fuzzer.campaign.lifecycle import Campaign, search
from fuzzer.campaign.prior import default_objective
from fuzzer.campaign.request import Request
from fuzzer.demo import EXAMPLES
from fuzzer.errors import InputError
from fuzzer.inputs.code import objects_by_name, part_name
from fuzzer.objectives.registry import definition_of
from fuzzer.options import keywords, takes
from fuzzer.options.run import RunOptions
from fuzzer.reporting.live import display_for
from fuzzer.reporting.results import Summary


@takes(RunOptions)
def run(options: RunOptions) -> Summary:
    """Search for inputs that break `model`: a path, `FILE.py:NAME`, an object or a function.

    The options are those of `fuzz run`. With no model, the objective's bundled example is used.
    """
    if options.objective is None:
        options = replace(options, objective=default_objective(options))
    objective = definition_of(part_name(options.objective), objects_by_name([options.objective]))
    if options.model is None:
        options = _with_example(options)
    return search(Campaign.create(Request.of(options, objective)), options.verbose)


def _with_example(options: RunOptions) -> RunOptions:
    """Fill in what the caller left out from the objective's bundled example."""
    if not (example := EXAMPLES.get(name := part_name(options.objective))):
        raise InputError(f"There is no bundled example for {name}. Name a model.")
    notice = f"No model given, so this is the bundled example: {example.description}."
    display_for(options.verbose).say(notice)
    unset = {
        key
        for key, value in keywords(options).items()
        if value is None or (isinstance(value, dict | tuple | list) and not value)
    }
    if options.has_budget or options.baseline is not None:
        unset -= {"executions", "max_findings"}
    return replace(options, **{key: v for key, v in example.options.items() if key in unset})
