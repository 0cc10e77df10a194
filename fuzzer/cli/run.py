from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish_summary, working
from fuzzer.cli.survival import carry_on
from fuzzer.cli.values import radii_by_name, ranges_by_name, scaling


def run(
    model: Annotated[
        str | None,
        Argument(
            metavar="[MODEL]",
            help="A model file or folder, or FILE.py:NAME. Omit it for an example.",
        ),
    ] = None,
    objective: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="nan (the default), quantization, differential, misclassification, metamorphic, "
            "property, text, coverage, or FILE.py:NAME.",
        ),
    ] = None,
    seeds: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="Real inputs: .npy, .npz, IDX, .csv, .tsv, .parquet, .txt or pictures. "
            "Or an earlier campaign's folder.",
        ),
    ] = None,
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
        Option(metavar="[NAME] E", help="How far an input may move: one, one per channel, or inf."),
    ] = None,
    norm: Annotated[
        str | None, Option(metavar="inf|2|1", help="How --epsilon is measured. Default: inf.")
    ] = None,
    constraint: Annotated[
        str | None, Option(metavar="NAME", help="For pictures: natural, lighting, patch or dirt.")
    ] = None,
    mutate: Annotated[
        list[str] | None, Option(metavar="NAME", help="Vary this integer input too.")
    ] = None,
    freeze: Annotated[
        list[str] | None, Option(metavar="NAME", help="Keep this input or feature as it is.")
    ] = None,
    gradients: Annotated[
        bool, Option("--gradients", help="Also look for non-finite gradients.")
    ] = False,
    signature: options.Signature = None,
    decision_threshold: options.DecisionThreshold = None,
    precision: Annotated[
        str | None, Option(metavar="NAME", help="Run the model in float16, bfloat16 or autocast.")
    ] = None,
    against: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="The other model, or float16, bfloat16 or int8 (repeatable)."),
    ] = None,
    task: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="classification, multilabel, regression or detection. Default: by the outputs.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None, Option(metavar="T", help="How far numbers may differ. Default: by the seeds.")
    ] = None,
    min_margin: Annotated[
        float | None, Option(metavar="M", help="The least confidence that fails, in logits.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="CLASS", help="The wrong class to aim for. Default: any.")
    ] = None,
    relation: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Such as rotate:15, batch or 'increasing(y, x)' (repeatable)."),
    ] = None,
    sweep: Annotated[
        int | None, Option(metavar="LAPS", help="Tabulate failures as the transform grows.")
    ] = None,
    condition: Annotated[
        str | None, Option(metavar="FORMULA|FILE", help="The inputs that a property is about.")
    ] = None,
    property: Annotated[
        str | None, Option(metavar="FORMULA|FILE", help="What must hold, such as 'y >= 0'.")
    ] = None,
    block_list: Annotated[
        Path | None, Option(metavar="FILE", help="Words that a model must not say, one a line.")
    ] = None,
    vocabulary: Annotated[
        Path | None, Option(metavar="FILE", help="A next-character model's characters, as JSON.")
    ] = None,
    length: Annotated[
        int | None, Option(metavar="N", help="The tokens to generate. Default: 32.")
    ] = None,
    oracle: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="cert, branch, smt or FILE.py:NAME, to prove seeds (repeatable)."
        ),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="T", help="Search time: 30s (the default), 12h, forever.")
    ] = None,
    executions: options.Executions = None,
    max_findings: options.MaxFindings = None,
    baseline: Annotated[
        Path | None,
        Option(metavar="DIR", help="Fail only on what is new or worse since that campaign."),
    ] = None,
    coverage: Annotated[
        list[str] | None,
        Option(
            "--coverage",
            "--criterion",
            metavar="NAME",
            help="logits (the default), a layer (repeatable), a criterion, or none.",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="D", help="The distance that is new, or what a neuron must exceed."),
    ] = None,
    scaled: options.Scaled = False,
    per_unit: options.PerUnit = False,
    profile: options.Profile = None,
    sections: options.Sections = 100,
    top: options.Top = 1,
    value_ratio: options.ValueRatio = None,
    value_change: options.ValueChange = None,
    distance: options.Distance = 0.1,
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
    threads: options.Threads = None,
    device: options.Device = "auto",
    batch_size: Annotated[
        int | None, Option(metavar="N", help="Default: by the model's size.")
    ] = None,
    max_corpus: Annotated[
        int | None, Option(metavar="N", help="Entries beyond the seeds. Default: about 2 GB.")
    ] = None,
    workers: options.Workers = None,
    ray: options.Ray = None,
    timeout: options.Timeout = None,
    max_memory: options.MaxMemory = None,
    max_disk: options.MaxDisk = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: a new folder in fuzz-runs/.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Start a campaign: search for valid inputs that break a model."""
    with working(as_json):
        summary = carry_on(ray) or fuzzer.run(
            model,
            objective=objective,
            seeds=seeds,
            labels=labels,
            spec=spec,
            **scaling(scale, mean, std),
            range=ranges_by_name(ranges),
            epsilon=radii_by_name(epsilon),
            norm=norm,
            mutate=mutate or (),
            freeze=freeze or (),
            constraint=constraint,
            signature=signature,
            decision_threshold=decision_threshold,
            precision=precision,
            gradients=gradients,
            against=against,
            task=task,
            tolerance=tolerance,
            min_margin=min_margin,
            target=target,
            relation=relation,
            sweep=sweep,
            condition=condition,
            property=property,
            block_list=block_list,
            vocabulary=vocabulary,
            length=length,
            coverage=coverage,
            threshold=threshold,
            scaled=scaled,
            per_unit=per_unit,
            profile=profile,
            sections=sections,
            top=top,
            value_ratio=value_ratio,
            value_change=value_change,
            distance=distance,
            oracle=oracle,
            index=index,
            scheduler=scheduler,
            mutators=mutator,
            guidance=guidance,
            time=time,
            executions=executions,
            max_findings=max_findings,
            baseline=baseline,
            seed=seed,
            threads=threads,
            device=device,
            batch_size=batch_size,
            max_corpus=max_corpus,
            workers=workers,
            ray=ray,
            timeout=timeout,
            max_memory=max_memory,
            max_disk=max_disk,
            imports=imports or (),
            trust=trust,
            out=out,
            verbose=True,
        )
    finish_summary(as_json, summary, searched=True)
