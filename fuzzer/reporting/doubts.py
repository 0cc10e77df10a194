"""The reasons for which a campaign that has found nothing has still not earned a pass."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fuzzer.reporting.wording import counted

_FEWEST_MUTANTS = 100


def doubts(meta: Mapping[str, Any], unmutated: int, unexplained: Sequence[str]) -> Iterator[str]:
    """A sentence for each, from a campaign's stored record."""
    seeds, wrong = meta["seeds"], meta.get("seeds_wrong", 0)
    ended_by, mutants = meta.get("ended_by", "done"), meta.get("inputs_tried", 0) - seeds
    for message in unexplained:
        yield f"At times the model {message}. No input has been found that does so alone."
    if wrong > seeds / 2:
        yield (
            f"Most seeds ({wrong:,} of {seeds:,}) were wrong before any change, and so were not "
            "searched. Check the labels, the scaling and the model."
        )
    if unmutated:
        yield f"The campaign ended before it mutated {counted(unmutated, 'seed')}."
    elif is_cut_short(meta):
        how = "A signal stopped the campaign" if ended_by else "The campaign was last saved"
        yield f"{how} before it had spent its budget."
    elif ended_by in ("time", "signal") and mutants < _FEWEST_MUTANTS:
        yield f"The time allowed only {counted(max(mutants, 0), 'input')} beyond the seeds."
    if meta["settings"]["objective"] != "coverage":
        yield from map(uncompared_line, meta.get("uncompared", ()))


def is_cut_short(meta: Mapping[str, Any]) -> bool:
    is_finite = bool(meta["budget"]["seconds"] or meta["budget"]["executions"])
    return is_finite and meta.get("ended_by", "done") in ("signal", None)


def uncompared_line(output: str) -> str:
    return f"No verdict covers the output {output}."
