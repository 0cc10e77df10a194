from typing import Any

import numpy as np

from fuzzer.campaign.opening import Overrides, StoredCampaign
from fuzzer.campaign.stored import open_store, select
from fuzzer.options import takes
from fuzzer.options.stored import MinimizeOptions
from fuzzer.processes.phases import each_in_phase
from fuzzer.reporting.replays import Minimization, Shrunk
from fuzzer.triage.minimize import THOROUGH, Shrinker, changed_features


@takes(MinimizeOptions)
def minimize(options: MinimizeOptions) -> Minimization:
    """Shrink each finding toward its seed while it fails for the same cause.

    Each is saved as it is done, with its original. `model` and `against` are the campaign's own
    models in new places.
    """
    result = Minimization([], [])
    with open_store(options.directory, write=True) as store:
        findings = select(store.findings(), options.id)
        campaign = StoredCampaign(store, Overrides.of(options))
        campaign.require_originals()
        if not findings:
            return result
        sizes, numbers = campaign.to_replay(), store.seed_numbers()
        campaign.require_originals()
        for finding in each_in_phase("Minimising", findings):
            site = sizes.site(finding.size, int(np.searchsorted(numbers, finding.seed)))
            causes = site.replayer.replay(finding, site.place)
            if finding.cause not in (cause.name for cause in causes):
                result.not_reproduced.append(finding.id)
                continue
            shrunk = Shrinker(finding, *site).minimized(THOROUGH)
            store.commit({}, findings=[shrunk])
            now: dict[str, Any] = {
                "features": changed_features(store.stack([shrunk]), site.seed, site.domain),
                "change": shrunk.change,
            }
            found = shrunk.details.get("minimized", now)
            both = {key: (found[key], now[key]) for key in now}
            result.findings.append(Shrunk(finding.id, finding.cause, **both))
    return result
