from corpus.store import Store
from fuzzer.api.stored import ModelFile, PathLike, open_store
from fuzzer.report.results import SeedCounts, Summary


def status(directory: PathLike) -> Summary:
    """What a campaign has saved so far. It may still be running."""
    with open_store(directory) as store:
        return summarise(store)


def summarise(store: Store) -> Summary:
    meta, findings = store.meta(), store.findings()
    total, broken = meta["seeds"], {finding.seed for finding in findings}
    mutated = meta["seeds_mutated"]
    return Summary(
        directory=store.directory,
        executions=meta["executions"],
        seconds=meta["seconds"],
        corpus_size=meta["corpus_size"],
        seeds=SeedCounts(total, len(broken), proved=0, open=total - len(broken)),
        findings=findings,
        unmutated_seeds=total - mutated - sum(seed >= mutated for seed in broken),
        threshold=meta["threshold"] if meta["coverage_width"] else None,
        stages=meta["stages"],
        needs_trust=meta["needs_trust"],
        accuracy=meta["accuracy"],
        warnings=model_warnings(store),
    )


def model_warnings(store: Store) -> list[str]:
    if (record := store.meta()["model"]) is None:
        return ["The model was in memory only. Pass it again as `model`, or with --model."]
    path, unchanged = ModelFile(**record).locate(store.directory)
    if path is None:
        return [f"{record['path']} is gone. Name its new place with --model."]
    return [] if unchanged else [f"{path} has changed since the campaign began."]
