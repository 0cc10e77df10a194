"""Bring the record of a campaign that an earlier version stored up to date.

Migrations run on each read and write nothing, so a read-only campaign opens too.
"""

from collections.abc import Mapping
from typing import Any

from corpus.store import Store

_UNRECORDED = ""
"""`fuzzer.targets.signatures.UNRECORDED`, whose package `fuzz status` should not wait for."""


def migrated(store: Store) -> dict[str, Any]:
    """Return the store's JSON as this version would have written it."""
    meta = store.meta()
    meta["settings"].setdefault("signature", _UNRECORDED)
    meta.setdefault("is_test_set", meta["settings"]["objective"] == "coverage")
    meta.setdefault("ended_by", "done")
    meta.get("calibration", {}).pop("unchanged seeds", None)  # The findings now give this count.
    if "payoff" not in meta:
        entries, findings = store.counts_by_stage()
        meta["payoff"] = {
            stage: {"executions": spent, "admitted": entries[stage], "findings": findings[stage]}
            for stage, spent in meta["stages"].items()
        }
    return meta


def calibration_for(stored: Mapping[str, Any], is_same_model: bool) -> dict[str, Any]:
    """Return the calibration that a loaded model is held to.

    `decisions` tells whether another model has the campaign's classes. The campaign's own model
    has them, though an earlier version may have read its outputs in another way.
    """
    return {key: value for key, value in stored.items() if key != "decisions" or not is_same_model}
