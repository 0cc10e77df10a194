"""Bring a stored corpus up to date when its model's outputs are now read in another way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from corpus.entries import Entries
from corpus.store import Store
from fuzzer.engine.components import Components
from fuzzer.engine.evaluator import BatchEvaluator
from fuzzer.engine.tasks import SEED_STAGE
from fuzzer.record import Record
from mutators.device import take_rows


def remeasure(store: Store, components: Components, goals: Sequence[str], width: int) -> None:
    """Give each entry the coverage vector and the distances that it has now, in one commit.

    Every input and finding stays. A goal keeps what was known of it under its name.
    """
    record, state = Record.of(store), store.state()
    places = np.array([record.goals.index(g) if g in record.goals else -1 for g in goals], int)
    for key, unknown in (("open", True), ("descents", 0)):
        if key in state:
            added = np.full((*state[key].shape[:-1], 1), unknown, state[key].dtype)
            state[key] = np.concatenate([state[key], added], axis=-1)[..., places]
    entries = [new for old in store.entries() for new in _measured(old, components)]
    calibration = components.context.calibration
    now = replace(record, goals=list(goals), coverage_width=width, calibration=calibration)
    store.replace_entries(now.changes_from(record), state, entries)


def _measured(entries: Entries, components: Components) -> Iterator[Entries]:
    for start in range(0, len(entries), components.batch_size):
        some = entries.only(slice(start, start + components.batch_size))
        centres = take_rows(components.context.seeds, some.seeds)
        evaluator = BatchEvaluator(components, centres, components.facts.of(some.seeds))
        inputs = centres if some.stage == SEED_STAGE else some.inputs
        with np.errstate(all="ignore"):
            outcome = evaluator.run(evaluator.device.put_batch(inputs))
            vectors, distances = evaluator.read(evaluator.vectors(outcome), outcome.distances)
        yield replace(some, vectors=vectors, distances=distances)
