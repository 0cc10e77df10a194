"""The outputs of a model that hold its numbers, and those that cannot be read."""

from math import prod

from fuzzer.targets.model import Model


def output_sizes(model: Model, with_decisions: bool = False) -> dict[str, int]:
    """Each output's size by name, in the flat order in which formulas read them."""
    added = model.target.traits.decisions.values() if with_decisions else ()
    return {
        name: prod(model.info[model.graph.outputs[name]].shape)
        for name in (*filter(model.is_number, model.outputs), *added)
    }


def unread_outputs(model: Model) -> list[str]:
    return [
        *model.target.traits.unread,
        *(n for n in model.graph.outputs if n not in model.outputs),
    ]
