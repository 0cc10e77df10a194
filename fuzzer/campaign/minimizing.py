"""Minimise findings when a search ends."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import zip_longest

from corpus.store import Store
from fuzzer.engine.components import Components
from fuzzer.engine.finding_index import rank_of
from fuzzer.engine.pace import Pace
from fuzzer.errors import InputError
from fuzzer.objectives import executions_per_input
from fuzzer.processes.phases import each_in_phase
from fuzzer.record import Record
from fuzzer.reporting.text import by_cause
from fuzzer.triage import is_fatal
from fuzzer.triage.minimize import LIGHTER, QUICK, Shrinker

_SHARE_OF_WORK = 0.1
_MOST_OF_BUDGET = 0.5  # So that a small count of executions is not spent twice.
_MOST_FINDINGS = 100
_CLOSING_INPUTS = 8  # To replay the result, and to read the outputs before and after.


def minimize_first_findings(
    components: Components, store: Store, pace: Pace, interrupted: Callable[[], bool]
) -> None:
    """Minimise the findings that are read first, for a small share of the campaign's work."""
    findings = (each for each in store.findings() if not is_fatal(each))
    causes = by_cause(sorted(findings, key=lambda each: rank_of(each, components.is_ranked)))
    in_turn = [each for rank in zip_longest(*causes.values()) for each in rank if each]
    record, per_input = Record.of(store), executions_per_input(components.objective)
    spare = record.executions / per_input * _SHARE_OF_WORK
    count = min(max(int(spare / QUICK.executions), len(causes)), _MOST_FINDINGS)

    def has_time(inputs: int) -> bool:
        return pace.inputs_in(pace.seconds_for_minimising) >= inputs + _CLOSING_INPUTS

    allowance = _MOST_OF_BUDGET * (record.budget.executions or math.inf) / per_input
    allowance = min(allowance, pace.inputs_in(pace.seconds_for_minimising))
    fitting = (each for each in (QUICK, *LIGHTER) if each.executions * len(causes) <= allowance)
    effort, shrunk = next(fitting, LIGHTER[-1]), []
    for finding in each_in_phase("Minimising", in_turn[:count]):
        if interrupted() or not has_time(0):
            break
        if "minimized" not in finding.details:
            site = components.sizes.site(finding.size, finding.seed)
            shrinker = Shrinker(finding, *site, has_time)
            with suppress(InputError):  # The model fails nearby, and the finding stands as it is.
                shrunk.append(shrinker.minimized(effort))
    store.commit({}, findings=shrunk)
