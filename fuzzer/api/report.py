"""A campaign's page: on request, and when a search ends."""

import warnings
from pathlib import Path

from corpus.store import DATABASE, Store
from fuzzer.api.arguments import PathLike
from fuzzer.api.status import REPORT, summarise
from fuzzer.api.stored import open_store
from fuzzer.errors import reason
from fuzzer.reporting.page_files import save_page
from fuzzer.reporting.pages.campaign import campaign_page
from fuzzer.reporting.results import Summary


def report(directory: PathLike, *, out: PathLike | None = None) -> Path:
    """Write a campaign as one HTML file, and return its path. The campaign may still be running.

    By default it is report.html in the campaign's folder, or beside a bundle, NAME.html.
    """
    folder = Path(directory)
    unfinished = (folder / f"{DATABASE}-wal").exists()
    with open_store(folder) as store:
        usual = folder / REPORT if folder.is_dir() else folder.with_suffix(".html")
        page = campaign_page(store, summarise(store), unfinished=unfinished)
    return save_page(usual if out is None else Path(out), page, "--out")


def write_report(store: Store, summary: Summary | None = None) -> Path | None:
    """At a campaign's end. Its result matters more than its page, so a failure only warns."""
    try:
        page = campaign_page(store, summary or summarise(store))
        return save_page(store.directory / REPORT, page, "`fuzz report --out`")
    except Exception as error:
        warnings.warn(
            f"The campaign is saved, but its report is not: {reason(error)}.", stacklevel=2
        )
        return None
