"""The suspects that the time left no room to replay. The next search begins with them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.targets.batching import joined_rows
from mutators.device import Batch, take_rows

_KEY = "backlog"


@dataclass(frozen=True)
class Deferred:
    row: Batch
    seed: int
    signature: int
    origin: dict[str, Any]
    """The finding's `parent`, `stage` and `executions`."""


def backlog_state(backlog: Sequence[Deferred], no_rows: Batch) -> dict[str, np.ndarray]:
    facts = json.dumps([(each.seed, each.signature, each.origin) for each in backlog])
    rows = joined_rows([no_rows, *(each.row for each in backlog)])
    inputs = {f"{_KEY} {name}": values for name, values in rows.items()}
    return {_KEY: np.frombuffer(facts.encode(), np.uint8), **inputs}


def stored_backlog(state: Mapping[str, np.ndarray], names: Sequence[str]) -> list[Deferred]:
    if _KEY not in state:
        return []
    rows = {name: state[f"{_KEY} {name}"] for name in names}
    facts = json.loads(state[_KEY].tobytes())
    return [Deferred(take_rows(rows, [number]), *each) for number, each in enumerate(facts)]
