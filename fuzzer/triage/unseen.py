"""Say whether a failure needs a category that the model has never seen."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fuzzer.objectives import Cause
from mutators.device import Batch, take_rows
from mutators.domain import Domain, TableDomain

_SUFFIX = ", only with an unseen category"
_REPAIR = (
    "Handle new categories, as an encoder does with handle_unknown. If none can occur, mark the "
    'column "unseen": false in --spec.'
)
_MOST_TRIED = 64
FirstFailing = Callable[[Batch], Batch | None]
"""Gives a row of the batch that fails for the cause, if it finds one."""


def with_unseen_categories(
    cause: Cause, row: Batch, domain: Domain, first_failing: FirstFailing
) -> Cause:
    """Name the columns in which no known category can take the place of the row's unseen one."""
    needed = []
    for space in (each for each in domain.inputs if isinstance(each, TableDomain)):
        for column, feature in enumerate(space.features):
            if row[space.name].flat[column] not in feature.unseen:
                continue
            known = feature.known[:_MOST_TRIED]
            others = take_rows(row, np.zeros(len(known), int))
            others[space.name].reshape(len(known), space.size)[:, column] = known
            if known and (simpler := first_failing(others)):
                row = simpler
            else:
                needed.append(feature.name)
    if not needed:
        return cause
    details = cause.details | {"unseen": needed, "repair": _REPAIR}
    return replace(cause, name=cause.name + _SUFFIX, details=details)
