from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish_summary, working
from fuzzer.cli.values import numbers, per_input


def run(
    model: Annotated[
        str | None,
        Argument(
            metavar="[MODEL]",
            help="A model file or folder, or FILE.py:NAME. Omit it for an example.",
        ),
    ] = None,
    objective: Annotated[str, Option(metavar="NAME", help="nan, or FILE.py:NAME.")] = "nan",
    seeds: options.Seeds = None,
    labels: options.Labels = None,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    spec: options.Spec = None,
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="[NAME] LOW HIGH", help="Valid values. Default: the seeds' own."),
    ] = None,
    epsilon: Annotated[
        list[str] | None,
        Option(metavar="[NAME] E", help="How far an input may move from its seed. Default: any."),
    ] = None,
    norm: Annotated[str, Option(metavar="inf|2|1", help="How --epsilon is measured.")] = "inf",
    mutate: Annotated[
        list[str] | None, Option(metavar="NAME", help="Vary this integer input too.")
    ] = None,
    freeze: Annotated[
        list[str] | None, Option(metavar="NAME", help="Keep this input or feature as it is.")
    ] = None,
    gradients: Annotated[
        bool, Option("--gradients", help="Also look for non-finite gradients.")
    ] = False,
    time: Annotated[
        str | None, Option(metavar="T", help="Search time: 30s (the default), 12h, forever.")
    ] = None,
    executions: options.Executions = None,
    max_findings: options.MaxFindings = None,
    coverage: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="logits (the default), a layer (repeatable), or none."),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="D", help="The distance that is new. Default: calibrated.")
    ] = None,
    index: Annotated[
        str, Option(metavar="faiss|flann", help="The nearest-neighbour index.")
    ] = "faiss",
    scheduler: Annotated[
        str, Option(metavar="NAME", help="productive, recent or uniform.")
    ] = "productive",
    mutator: Annotated[
        list[str] | None, Option(metavar="NAME", help="Use only these. Default: all.")
    ] = None,
    guidance: Annotated[bool, Option(help="Descend the distance to failing.")] = True,
    seed: Annotated[int, Option(metavar="N", help="The random seed.")] = 0,
    threads: Annotated[int | None, Option(metavar="N", help="For the model. Default: all.")] = None,
    device: Annotated[str, Option(metavar="auto|cpu|gpu", help="Where the model runs.")] = "auto",
    batch_size: Annotated[
        int | None, Option(metavar="N", help="Default: by the model's size.")
    ] = None,
    max_corpus: Annotated[
        int | None, Option(metavar="N", help="Entries beyond the seeds. Default: about 2 GB.")
    ] = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: a new folder in fuzz-runs/.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Start a campaign.

    Example: fuzz run model.keras --objective nan --seeds seeds.npy --range 0 1
    """
    with working(as_json):
        radii = per_input("--epsilon", epsilon)
        summary = fuzzer.run(
            model,
            objective=objective,
            seeds=seeds,
            labels=labels,
            spec=spec,
            scale=numbers("--scale", scale),
            mean=numbers("--mean", mean),
            std=numbers("--std", std),
            range={name: (low, high) for name, (low, high) in per_input("--range", ranges).items()},
            epsilon={name: radius for name, (radius,) in radii.items()},
            norm=norm,
            mutate=mutate or (),
            freeze=freeze or (),
            gradients=gradients,
            coverage=coverage,
            threshold=threshold,
            index=index,
            scheduler=scheduler,
            mutators=mutator,
            guidance=guidance,
            time=time,
            executions=executions,
            max_findings=max_findings,
            seed=seed,
            threads=threads,
            device=device,
            batch_size=batch_size,
            max_corpus=max_corpus,
            imports=imports or (),
            trust=trust,
            out=out,
            verbose=True,
        )
    finish_summary(as_json, summary, searched=True)
