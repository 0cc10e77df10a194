"""Write a campaign's HTML report when a search or a merge ends."""

import warnings
from pathlib import Path

from corpus.store import Store
from fuzzer.campaign.summary import REPORT, summarise
from fuzzer.errors import reason
from fuzzer.processes.phases import phase
from fuzzer.reporting.page_files import save_page
from fuzzer.reporting.pages.campaign import campaign_page
from fuzzer.reporting.results import Summary


@phase("Writing the report")
def write_report(store: Store, summary: Summary | None = None) -> Path | None:
    """Write the page. A campaign's result matters more than that, so a failure only warns."""
    try:
        page = campaign_page(store, summary or summarise(store))
        return save_page(store.directory / REPORT, page, "`fuzz report --out`")
    except Exception as error:
        warnings.warn(
            f"The campaign is saved, but its report is not: {reason(error)}.", stacklevel=2
        )
        return None
