from fuzzer.campaign.stored import open_store
from fuzzer.campaign.summary import summarise
from fuzzer.options.types import PathLike
from fuzzer.reporting.results import Summary


def status(directory: PathLike) -> Summary:
    """Summarise what a campaign has saved so far. It may still be running."""
    with open_store(directory) as store:
        return summarise(store)
