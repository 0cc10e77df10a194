from pathlib import Path
from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish, working, wrote
from fuzzer.cli.values import scaling


def coverage(
    model: options.ModelPath,
    inputs: Annotated[Path, Option(metavar="PATH", help="The test set, in any form of seeds.")],
    criterion: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="neuron, kmnc, nbc, snac, tknc; ss, sv, vs, vv, ds, dv or mcdc for the six; ann; "
            "or all (repeatable). Default: the first five, as far as --profile allows.",
        ),
    ] = None,
    threshold: Annotated[float, Option(metavar="T", help="What a neuron must exceed.")] = 0.0,
    scaled: options.Scaled = False,
    per_unit: options.PerUnit = False,
    profile: options.Profile = None,
    sections: options.Sections = 100,
    top: options.Top = 1,
    value_ratio: options.ValueRatio = None,
    value_change: options.ValueChange = None,
    distance: options.Distance = 0.1,
    radius: Annotated[
        float | None, Option(metavar="D", help="Of ann's clusters. Default: by their spread.")
    ] = None,
    compare: Annotated[
        str | None, Option(metavar="MODEL", help="Another model of the same architecture.")
    ] = None,
    select: Annotated[
        int | None, Option(metavar="N", help="Pick up to this many inputs that keep the coverage.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE.npz", help="Write the picked inputs.")] = None,
    labels: options.Labels = None,
    spec: options.Spec = None,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    threads: options.Threads = None,
    device: options.Device = "auto",
    signature: options.Signature = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    report: options.ReportFile = None,
    as_json: options.Json = False,
) -> None:
    """Measure how thoroughly a test set exercises a network."""
    from fuzzer.reporting.coverage import coverage_text

    with working(as_json):
        result = fuzzer.coverage(
            model,
            inputs=inputs,
            criterion=criterion or (),
            threshold=threshold,
            scaled=scaled,
            per_unit=per_unit,
            profile=profile,
            sections=sections,
            top=top,
            value_ratio=value_ratio,
            value_change=value_change,
            distance=distance,
            radius=radius,
            compare=compare,
            select=select,
            out=out,
            labels=labels,
            spec=spec,
            **scaling(scale, mean, std),
            threads=threads,
            device=device,
            signature=signature,
            imports=imports or (),
            trust=trust,
            report=report,
        )
    finish(as_json, result.to_json(), coverage_text(result) + wrote(out) + wrote(report))
