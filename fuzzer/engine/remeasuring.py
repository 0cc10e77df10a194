"""Bring a stored corpus up to date when its model's outputs are now read in another way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from corpus.entries import Entries
from corpus.store import Store
from fuzzer.engine.parts import Parts
from fuzzer.engine.tasks import SEED_STAGE
from fuzzer.engine.trial import Trial
from mutators.device import take_rows


def remeasure(store: Store, parts: Parts, goals: Sequence[str], width: int) -> None:
    """Give each entry the coverage vector and the distances that it has now, in one commit.

    Every input and finding stays. A goal keeps what was known of it under its name.
    """
    meta, state = store.meta(), store.state()
    places = np.array([meta["goals"].index(g) if g in meta["goals"] else -1 for g in goals], int)
    for key, unknown in (("open", True), ("descents", 0)):
        if key in state:
            added = np.full((*state[key].shape[:-1], 1), unknown, state[key].dtype)
            state[key] = np.concatenate([state[key], added], axis=-1)[..., places]
    entries = [new for old in store.entries() for new in _measured(old, parts)]
    changes = {"goals": list(goals), "coverage_width": width}
    store.replace_entries(changes | {"calibration": parts.subject.calibration}, state, entries)


def _measured(entries: Entries, parts: Parts) -> Iterator[Entries]:
    for start in range(0, len(entries), parts.batch_size):
        some = entries.only(slice(start, start + parts.batch_size))
        centres = take_rows(parts.subject.seeds, some.seeds)
        trial = Trial(parts, centres, parts.facts.of(some.seeds))
        inputs = centres if some.stage == SEED_STAGE else some.inputs
        with np.errstate(all="ignore"):
            outcome = trial.run(trial.device.put_batch(inputs))
            vectors, distances = trial.read(trial.vectors(outcome), outcome.distances)
        yield replace(some, vectors=vectors, distances=distances)
