"""Find the batch in which an input fails, when it passes alone."""

from collections.abc import Iterable

from fuzzer.objectives import Cause, Company
from fuzzer.targets import RAISED
from fuzzer.targets.agreement import are_close_by_column
from fuzzer.triage.replay import Replayer
from mutators.device import Batch, row_count, take_rows

_ROUNDING, _ROUNDING_IF_REDUCED = 1e-3, 0.02
"""What another batch size may change by its kernels alone, as a share of a number."""


def has_batches(replayer: Replayer) -> bool:
    """Say whether a user can run any of the models on a batch, and would get the same again."""
    return any(each.takes_batches and each.repeats for each in replayer.harness.models)


def causes_in_company(
    replayer: Replayer, row: Batch, seed: int, companies: Iterable[Company]
) -> list[Cause]:
    """Say why the row fails in the first of the `companies` that breaks it, halved while it
    does."""

    def causes(company: Company) -> list[Cause]:
        is_changed = _changes_outputs(replayer, row, company)
        return replayer.causes(row, seed, company=company) if is_changed else []

    found = next(filter(None, map(causes, companies)), [])
    while found and found[0].company and row_count(found[0].company.others) > 1:
        if not (smaller := next(filter(None, map(causes, _halves(found[0].company))), None)):
            break
        found = smaller
    return found


def _changes_outputs(replayer: Replayer, row: Batch, company: Company) -> bool:
    """Say whether the batch changes the row's outputs by more than rounding.

    An input at the very edge of failing may pass alone by rounding, which is no fault.
    """
    harness, device = replayer.harness, replayer.model.device
    is_reduced = replayer.is_ranked or replayer.in_float32
    share, row = _ROUNDING_IF_REDUCED if is_reduced else _ROUNDING, device.put_batch(row)
    for number, model in enumerate(harness.models):
        if model.takes_batches and model.repeats:
            together = harness.outputs(number, row, company)
            alone, usual = harness.outputs(number, row), model.usual_outputs
            if RAISED in together or not are_close_by_column(alone, together, usual, share, device):
                return True
    return False


def _halves(company: Company) -> list[Company]:
    middle = row_count(company.others) // 2
    parts = (take_rows(company.others, half) for half in (slice(middle), slice(middle, None)))
    return [Company(part, min(company.place, row_count(part))) for part in parts]
