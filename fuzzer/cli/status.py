import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish_summary, working


def status(directory: options.Directory, as_json: options.Json = False) -> None:
    """Show a campaign's progress and findings, also while it runs."""
    with working(as_json):
        summary = fuzzer.status(directory)
    finish_summary(as_json, summary, searched=False)
