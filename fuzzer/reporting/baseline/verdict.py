"""A stored campaign's verdict, from what it keeps of its baseline."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from corpus.schema import Finding
from corpus.store import Store
from fuzzer.record import Record
from fuzzer.reporting.baseline import MARGIN, Comparison, Difference, rules
from fuzzer.reporting.baseline.standing import Standing

_LEAST_EFFORT = 0.25
_LIKE_EFFORT = 1.5


@dataclass(frozen=True)
class Reference:
    """What a campaign keeps of its baseline, so that it is judged again without it."""

    directory: str
    standing: Standing
    """In the campaign's own rows and model names."""
    unshared: list[int]
    """The campaign's seeds that the baseline does not have."""
    finds_by_luck: bool
    """Whether a sound model has findings too, so that one more cause says little."""
    drawn_with: int
    """The random seed from which seeds are drawn if none are given."""


def comparison(store: Store, record: Record, findings: Sequence[Finding]) -> Comparison | None:
    """Judge what is saved now, also while the campaign runs. None without a baseline."""
    if not (kept := record.baseline_reference):
        return None
    last = Comparison.from_json(record.baseline) if record.baseline else None
    if last and record.excerpt:
        return last
    reference = replace(Reference(**kept), standing=Standing(**kept["standing"]))
    now = Standing.of(store, record, findings)
    return _judge(reference, now, _faults(reference, findings), record, last)


def _judge(
    reference: Reference,
    now: Standing,
    faults: set[str],
    record: Record,
    last: Comparison | None,
) -> Comparison:
    before = reference.standing.renamed(_moved(reference.standing, now))
    shared = set(range(record.seeds)).difference(reference.unshared)
    paired = now.renumbered({seed: seed for seed in shared})
    limits = [each.executions for each in (before, now) if not each.is_finished]
    cut = min(limits, default=max(before.executions, now.executions))
    found = [
        *rules.new_causes(before, now, cut, len(shared), faults),
        *rules.shares(before, paired, cut, len(shared)),
    ]
    margins, reason = _margins(before, paired, cut, last)
    if not now.is_finished and (
        now.executions < _LEAST_EFFORT * before.executions or record.seeds_mutated < record.seeds
    ):
        reason = "it is too short to compare"
    failed = any(each.failed for each in found + margins)
    return Comparison(
        reference.directory,
        "fail" if failed else "undecided" if reason else "pass",
        None if failed else reason,
        len(shared),
        now.executions,
        before.executions,
        found + margins,
    )


def _margins(
    before: Standing, now: Standing, cut: int, last: Comparison | None
) -> tuple[list[Difference], str | None]:
    """Compare the margins, or say why they cannot be.

    Only a finding's last margin is stored, and margins grow as a search goes on. So a longer
    campaign may pass on them but not fail, unless it was judged at the baseline's length.
    """
    found = list(rules.margins(before, now, cut))
    if now.executions <= _LIKE_EFFORT * before.executions:
        return found, None
    earlier = [each for each in (last.differences if last else ()) if each.kind == MARGIN]
    if earlier and earlier[0].executions * _LIKE_EFFORT >= before.executions:
        return earlier, None
    if any(each.failed for each in found):
        return [], "its margins are larger, but it also searched longer"
    return found, None


def _faults(reference: Reference, findings: Sequence[Finding]) -> set[str]:
    """Return the causes that no model should have: all but answers that merely differ."""
    answers = (None, "difference", "text") if reference.finds_by_luck else ()
    return {each.cause for each in findings if each.details.get("effect") not in answers}


def _moved(before: Standing, now: Standing) -> dict[str, str]:
    """Match causes that differ only in an exception's line, which any edit can move."""

    def site(cause: str) -> str:
        return re.sub(r":\d+\)$", ")", cause)

    arrived = [cause for cause in now.firsts if cause not in before.firsts]
    moves = {}
    for gone in (cause for cause in before.firsts if cause not in now.firsts):
        if same := next((cause for cause in arrived if site(cause) == site(gone)), None):
            arrived.remove(same)
            moves[gone] = same
    return moves
