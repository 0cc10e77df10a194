"""The reasons for which a campaign that has found nothing has still not earned a pass."""

from collections.abc import Iterator, Sequence

from fuzzer.record import Record
from fuzzer.reporting.wording import counted

_FEWEST_MUTANTS = 100
_LONG_TEXTS = "lengthen"  # To import the mutator would slow `status` down.


def doubts(record: Record, unmutated: int, unexplained: Sequence[str]) -> Iterator[str]:
    """Yield a sentence for each reason."""
    seeds, wrong = record.seeds, record.seeds_wrong
    ended_by, mutants = record.ended_by, record.inputs_tried - seeds
    for message in unexplained:
        yield f"At times the model {message}. No input has been found that does so alone."
    if wrong > seeds / 2:
        yield (
            f"Most seeds ({wrong:,} of {seeds:,}) were wrong before any change, and so were not "
            "searched. Check the labels, the scaling and the model."
        )
    if unmutated:
        yield f"The campaign ended before it mutated {counted(unmutated, 'seed')}."
    elif is_cut_short(record):
        how = "A signal stopped the campaign" if ended_by else "The campaign was last saved"
        yield f"{how} before it had spent its budget."
    elif ended_by in ("time", "signal") and mutants < _FEWEST_MUTANTS:
        yield f"The time allowed only {counted(max(mutants, 0), 'input')} beyond the seeds."
    elif ended_by == "time" and record.stages.get(_LONG_TEXTS) == 0:
        yield (
            "The time had no room for a very long text. "
            'Give more --time, or a lower "max_length" in --spec.'
        )
    yield from map(unjudged_line, record.sizes.unjudged.items())
    if not record.is_test_set:
        yield from map(uncompared_line, record.uncompared)


def is_cut_short(record: Record) -> bool:
    is_finite = bool(record.budget.seconds or record.budget.executions)
    return is_finite and record.ended_by in ("signal", None)


def uncompared_line(output: str) -> str:
    return f"No verdict covers the output {output}."


def unjudged_line(size_and_reason: tuple[str, str]) -> str:
    return "No verdict covers the size {}: {}. Leave it out with --size.".format(*size_and_reason)
