"""What a model declares of its inputs' sizes, and what it does with an input of another size."""

from collections.abc import Mapping

import numpy as np

from fuzzer.errors import ModelError
from fuzzer.inputs import FreeAxis, shape_text
from fuzzer.processes import ProcessFailure
from fuzzer.processes.settings import native_logs_silenced
from fuzzer.targets.model import Model
from mutators.device import Batch

Place = tuple[str, int]
"""An input of the domain, and an axis of its rows."""
Answer = Batch | ModelError | ProcessFailure


def declared_axes(model: Model) -> dict[Place, FreeAxis | None]:
    """Give each axis of which the model says something: None if its length is fixed."""
    found: dict[Place, FreeAxis | None] = {}
    for spec in model.target.inputs:
        if model.pairing:
            sources = model.pairing.source_axes(spec.name)
        else:  # A row may be a whole fixed batch, with one more axis.
            extra = model.row[spec.name].ndim - 1 - len(spec.shape)
            sources = {axis: (spec.name, axis + extra) for axis in range(len(spec.shape))}
        found |= {place: spec.free_axes.get(axis) for axis, place in sources.items()}
    return found


def answer_of(model: Model, row: Batch) -> Answer:
    """Give the outputs for one row of any size, or else how the model refuses it or dies."""
    if refusal := _undeclared(model, row):
        return refusal
    try:
        with np.errstate(all="ignore"), native_logs_silenced():
            death = model.sandbox and model.sandbox.failure_of(model.predict, row)
            return death or model.predict(row)
    except ModelError as error:
        return error


def _undeclared(model: Model, row: Mapping[str, np.ndarray]) -> ModelError | None:
    """Refuse what the model's own checks would, as some adapters run it without them."""
    for (name, axis), free in declared_axes(model).items():
        length, usual = row[name].shape[axis + 1], model.row[name].shape[axis + 1]
        is_allowed = free and free.low <= length <= (free.high or length)
        if length != usual and not (free and is_allowed and (length - usual) % free.step == 0):
            shape = shape_text(row[name].shape[1:])
            why = (
                "is outside the declared sizes" if free else f"must have {usual} on axis {axis + 1}"
            )
            return ModelError("undeclared size", f"{name} {shape} {why}")
    return None
