"""Add up what several campaigns have spent, with each search counted once.

Campaigns with the same seeds and search options, `--seed` among them, draw the same mutants. So do
the copies of one campaign, and a merge holds the searches of its parts.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fuzzer.record import Record

Totals = dict[str, Any]
# The question is the same in any merge, and where a search ran changes nothing that it draws.
_NOT_STEERING = ("objective", "aim", "imports", "threads", "device")


def searches_in(record: Record, seeds_digest: str) -> dict[str, Totals]:
    """Return the totals of a campaign's own search, and of those that it was merged from."""
    merged = record.searches
    settings = record.settings.with_code_at(lambda file: Path(file.name))
    options = {key: value for key, value in settings.to_json().items() if key not in _NOT_STEERING}
    start = [seeds_digest, options, record.inherited or None, sorted(merged)]
    key = hashlib.sha256(json.dumps(start, sort_keys=True).encode()).hexdigest()[:16]
    whole = {
        "executions": record.executions,
        "seconds": record.seconds,
        "stages": record.stages,
        "payoff": record.payoff,
    }
    own = _sum([whole], less=merged.values())
    return merged | ({key: own} if own["executions"] or not merged else {})


def joint_totals(campaigns: Iterable[Mapping[str, Totals]]) -> Totals:
    """Add up the searches. Of two runs of one search, the longer includes the other."""
    longest: dict[str, Totals] = {}
    for searches in campaigns:
        for key, totals in searches.items():
            longest[key] = max(longest.get(key, totals), totals, key=lambda t: t["executions"])
    return _sum(longest.values()) | {"searches": longest}


def _sum(added: Iterable[Totals], less: Iterable[Totals] = ()) -> Totals:
    whole: Totals = {"executions": 0, "seconds": 0.0, "stages": Counter(), "payoff": {}}
    for parts, sign, change in ((added, 1, Counter.update), (less, -1, Counter.subtract)):
        for part in parts:
            whole["executions"] += sign * part["executions"]
            whole["seconds"] += sign * part["seconds"]
            change(whole["stages"], part["stages"])
            for stage, counts in part["payoff"].items():
                change(whole["payoff"].setdefault(stage, Counter()), counts)
    return whole
