"""The one decision that `class` stands for in a formula, and that `certify` protects."""

from dataclasses import replace

import numpy as np

from fuzzer.errors import InputError
from fuzzer.outputs.evidence import evidence_tensors
from fuzzer.outputs.heads import Scores
from fuzzer.outputs.meaning import BINARY, CLASSES, NUMBERS, Interpreter, require_use_of_threshold
from fuzzer.properties.names import Decision
from fuzzer.targets import REGRESSION
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes


def main_scores(
    model: Model, threshold: float | None = None, labels: np.ndarray | None = None
) -> Scores:
    """Give the widest output that is no loss, read as `fuzz run` reads it, but never as numbers."""
    found = model.attempt(model.samples, evidence_tensors(model))
    reader = Interpreter(model, model.device.fetch_batch(found), None, threshold, labels)
    if not reader.scored:
        raise InputError(f"{model.name} has no output that could hold class scores.")
    output, kind = max(
        zip(reader.scored, reader.kinds(classifies=True), strict=True),
        key=lambda each: ("loss" not in each[0].name.lower(), each[0].width),
    )
    if kind == NUMBERS:
        kind = BINARY if output.width == 1 or output.is_sigmoid else CLASSES
    (head,) = reader.with_picks([reader.head(output, kind)])
    assert isinstance(head, Scores)
    require_use_of_threshold(threshold, [head], model.name)
    is_fitted_to_labels = model.target.traits.task == REGRESSION and head.threshold is None
    return replace(head, threshold=0.5) if is_fitted_to_labels and head.width == 1 else head


def decision_of(
    model: Model, threshold: float | None = None, labels: np.ndarray | None = None
) -> Decision:
    """Give how the class follows from the flat outputs."""
    head, sizes = main_scores(model, threshold, labels), output_sizes(model, with_decisions=True)
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    has_several = model.target.traits.output_per_label and len(output_sizes(model)) > 1
    if head.shape[0] > 1 or has_several:
        raise InputError(
            f"{model.name} decides several labels at once, so it has no one class. State each "
            f"label by itself, as in 'y[0] > {head.cut:g}'."
        )
    classes = head.classes if len(head.classes) == head.shape[1] else range(head.shape[1])
    if head.pick and head.pick.codes is None:
        return Decision(list(classes), [starts[head.pick.name]], is_index=True)
    if head.pick and head.pick.name in starts and head.classes:
        return Decision(list(classes), [starts[head.pick.name]], is_index=True, codes=head.classes)
    if not model.info[model.graph.outputs[head.name]].is_float and head.width == 1:
        return Decision([], [starts[head.name]], is_index=True)
    columns = list(range(starts[head.name], starts[head.name] + head.width))
    is_cut = head.is_binary or head.threshold is not None
    return Decision(list(classes), columns[-1:] if is_cut else columns, cut=head.cut)
