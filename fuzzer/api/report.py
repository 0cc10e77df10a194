from pathlib import Path

from corpus.store import DATABASE
from fuzzer.campaign.stored import open_store
from fuzzer.campaign.summary import REPORT, summarise
from fuzzer.options import takes
from fuzzer.options.stored import ReportOptions
from fuzzer.reporting.page_files import save_page
from fuzzer.reporting.pages.campaign import campaign_page


@takes(ReportOptions)
def report(options: ReportOptions) -> Path:
    """Write a campaign as one HTML file, and return its path. The campaign may still be running.

    By default it is report.html in the campaign's folder, or beside a bundle, NAME.html.
    """
    folder = Path(options.directory)
    unfinished = (folder / f"{DATABASE}-wal").exists()
    with open_store(folder) as store:
        usual = folder / REPORT if folder.is_dir() else folder.with_suffix(".html")
        page = campaign_page(store, summarise(store), unfinished=unfinished)
    return save_page(usual if options.out is None else Path(options.out), page, "--out")
