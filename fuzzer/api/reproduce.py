from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzer.api.arguments import PathLike, Paths
from fuzzer.api.reopening import Given, Reopened
from fuzzer.api.stored import as_named, open_store, select
from fuzzer.report.results import Replay, Reproduction
from mutators.device import take_rows


def reproduce(
    directory: PathLike,
    id: str | None = None,
    *,
    model: Any = None,
    against: Any = None,
    parts: Sequence[Any] = (),
    imports: Paths = (),
    trust: bool = False,
    device: str | None = None,
) -> Reproduction:
    """Run each finding again, alone, on the campaign's models or on `model` and `against`.

    `directory` may be a bundle. `id` picks one finding; the first few characters are enough.
    `device` is by default the campaign's, or the CPU if that was a GPU and there is none here.
    """
    with open_store(directory) as store:
        findings = select(store.findings(), id)
        campaign = Reopened(store, Given(model, against, parts, imports, trust, device))
        replays, environment = [], {}
        if findings:
            replayer, inputs = campaign.replayer()[0], store.stack(findings)
            environment, numbers = replayer.model.target.environment, store.seed_numbers()
        for row, finding in enumerate(findings):
            place = int(np.searchsorted(numbers, finding.seed))
            causes = replayer.causes(take_rows(inputs, [row]), place, finding.details)
            cause = min(causes, key=lambda each: each.name != finding.cause, default=None)
            now, details = (cause.name, cause.details) if cause else (None, {})
            replays.append(Replay(finding.id, finding.seed, finding.cause, now, details))
        changed = campaign.changed
    differences = {
        f"{key}: was {then}, is {environment.get(key, 'absent')}"
        for finding in findings
        for key, then in finding.environment.items()
        if environment.get(key) != then
    }
    name = changed[0] if changed else campaign.stored.source.name
    return Reproduction(replays, as_named(store, name), not changed, sorted(differences))
