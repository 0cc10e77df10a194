"""Minimise findings when a search ends."""

from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile, zip_longest

from corpus.store import Store
from fuzzer.engine.components import Components
from fuzzer.engine.finding_index import rank_of
from fuzzer.errors import InputError
from fuzzer.objectives import executions_per_input
from fuzzer.record import Record
from fuzzer.reporting.text import by_cause
from fuzzer.triage import is_fatal
from fuzzer.triage.minimize import QUICK, Shrinker
from mutators.device import take_rows

_SHARE_OF_WORK = 0.1
_MOST_FINDINGS = 100


def minimize_first_findings(
    components: Components, store: Store, interrupted: Callable[[], bool]
) -> None:
    """Minimise the findings that are read first, for a small share of the campaign's work."""
    findings = (each for each in store.findings() if not is_fatal(each))
    causes = by_cause(sorted(findings, key=lambda each: rank_of(each, components.is_ranked)))
    in_turn = [each for rank in zip_longest(*causes.values()) for each in rank if each]
    spare = (
        Record.of(store).executions / executions_per_input(components.objective) * _SHARE_OF_WORK
    )
    count = min(max(int(spare / QUICK.executions), len(causes)), _MOST_FINDINGS)
    shrunk = []
    for finding in takewhile(lambda _: not interrupted(), in_turn[:count]):
        if "minimized" not in finding.details:
            seed = take_rows(components.context.seeds, [finding.seed])
            shrinker = Shrinker(finding, seed, finding.seed, components.replayer, components.domain)
            with suppress(InputError):  # The model fails nearby, and the finding stands as it is.
                shrunk.append(shrinker.minimized(QUICK))
    store.commit({}, findings=shrunk)
