from dataclasses import replace

import numpy as np

from fuzzer.campaign.opening import Overrides, StoredCampaign
from fuzzer.campaign.stored import as_named, open_store, select
from fuzzer.campaign.summary import summarise
from fuzzer.options import takes
from fuzzer.options.stored import ReproduceOptions
from fuzzer.reporting.doubts import uncompared_line, unjudged_line
from fuzzer.reporting.replays import Replay, Reproduction


@takes(ReproduceOptions)
def reproduce(options: ReproduceOptions) -> Reproduction:
    """Run each finding again as it was saved, on the campaign's models or on `model` and `against`.

    `directory` may be a bundle. `id` picks one finding; the first few characters are enough.
    `device` is by default the campaign's, or the CPU if that was a GPU and there is none here.
    """
    with open_store(options.directory) as store:
        findings = select(store.findings(), options.id)
        campaign = StoredCampaign(store, replace(Overrides.of(options), device=options.device))
        replays, environment, doubts = [], {}, [] if findings else summarise(store).doubts
        if findings:
            sizes = campaign.to_replay()
            replayer = sizes.replayer
            doubts = list(map(uncompared_line, replayer.harness.uncompared))
            environment, numbers = replayer.model.target.environment, store.seed_numbers()
        for finding in findings:
            site = sizes.site(finding.size, int(np.searchsorted(numbers, finding.seed)))
            causes = site.replayer.replay(finding, site.place)
            cause = min(causes, key=lambda each: each.name != finding.cause, default=None)
            now, details = (cause.name, cause.details) if cause else (None, {})
            replays.append(Replay(finding.id, finding.seed, finding.cause, now, details))
        doubts += map(unjudged_line, sizes.unjudged.items()) if findings else ()
        changed = campaign.changed
    differences = {
        f"{key}: was {then}, is {environment.get(key, 'absent')}"
        for finding in findings
        for key, then in finding.environment.items()
        if environment.get(key) != then
    }
    name = changed[0] if changed else campaign.model.source.name
    return Reproduction(replays, as_named(store, name), not changed, sorted(differences), doubts)
