"""The objectives by name: the built-in ones, and the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs.code import find_part, own_part, short_name
from fuzzer.objectives import Objective
from fuzzer.objectives.claims import Property
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.disagreement import Differential, Quantization
from fuzzer.objectives.exploration import Exploration
from fuzzer.objectives.function import FunctionObjective
from fuzzer.objectives.metamorphic import Metamorphic
from fuzzer.objectives.misclassification import Misclassification
from fuzzer.objectives.nan import NonFinite
from fuzzer.objectives.text import TextGeneration
from fuzzer.objectives.traits import UNDECLARED, Traits, traits_of
from fuzzer.options import flag_name
from fuzzer.options.objective import ObjectiveOptions
from fuzzer.outputs.meaning import require_threshold

OBJECTIVES: dict[str, Callable[[ObjectiveContext], Objective]] = {
    "nan": NonFinite,
    "quantization": Quantization,
    "differential": Differential,
    "misclassification": Misclassification,
    "metamorphic": Metamorphic,
    "property": Property,
    "text": TextGeneration,
    "coverage": Exploration,
}


@dataclass(frozen=True)
class Definition:
    """An objective that has not been built for a model yet."""

    name: str
    traits: Traits
    build: Callable[[ObjectiveContext], Objective]

    def check(self, options: ObjectiveOptions, gradients: bool = False) -> None:
        """Refuse an option that the objective does not read, and the lack of one that it needs."""
        for option in options.given:
            takers = [
                name for name, kind in OBJECTIVES.items() if option in traits_of(kind).options
            ]
            if takers and option not in self.traits.options:
                raise InputError(
                    f"{flag_name(option)} is not for --objective {self.name}. "
                    f"Remove it, or choose from: {', '.join(takers)}."
                )
        for option, example in self.traits.required.items():
            if option not in options.given:
                raise InputError(f"--objective {self.name} needs {flag_name(option)}: {example}.")
        if gradients and not self.traits.checks_gradients:
            raise InputError(
                "--gradients looks for non-finite gradients, with --objective nan. Remove it: "
                "the search uses a model's gradients wherever it has them."
            )
        options.check()
        require_threshold(options.decision_threshold)


def definition_of(name: str, objects: Mapping[str, Any]) -> Definition:
    """Look up a built-in name, `FILE.py:NAME`, or the `<Name>` of one of the `objects`."""
    part, title = OBJECTIVES.get(name) or find_part(name, objects), short_name(name)
    if part is None:
        raise unknown_name("objective", name, [*OBJECTIVES, "FILE.py:NAME"])
    traits = traits_of(part)
    if isinstance(part, type) and traits is not UNDECLARED:
        return Definition(title, traits, part)
    traits = replace(traits, options=(), required={})  # Without a context, it can read none.
    return Definition(title, traits, partial(_without_context, name, objects))


def _without_context(name: str, objects: Mapping[str, Any], context: ObjectiveContext) -> Objective:
    own = own_part(name, objects, "__call__", "judge")
    return own if hasattr(own, "judge") else FunctionObjective(own, short_name(name), context)
