from pathlib import Path

from fuzzer.campaign.merge import merge_campaigns
from fuzzer.options.types import PathLike
from fuzzer.reporting.results import Summary


def merge(out: PathLike, *directories: PathLike) -> Summary:
    """Join campaigns on one model and objective into a new one, which can be resumed.

    It has all their seeds, the best finding for each seed and cause, and the entries that are new
    or closest to failing. They are left as they are, and may still be running. No model is loaded.
    """
    return merge_campaigns(Path(out), directories)
