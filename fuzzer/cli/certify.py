from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import Exit, finish, working, wrote
from fuzzer.cli.values import ranges_by_name, scaling


def certify(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A Keras, ONNX or PyTorch classifier, or FILE.py:NAME.")
    ],
    inputs: Annotated[
        Path, Option("--inputs", "--seeds", metavar="PATH", help="In any format that run reads.")
    ],
    labels: options.Labels = None,
    norm: Annotated[str, Option(metavar="inf|2|1", help="How distance is measured.")] = "inf",
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="[NAME] LOW HIGH", help="Clip the ball. Default: no clipping."),
    ] = None,
    target: Annotated[
        int | None, Option(metavar="CLASS", help="Only against this class. Default: all.")
    ] = None,
    method: Annotated[
        str, Option(metavar="NAME", help="linear; optimized, which is tighter; or complete.")
    ] = "linear",
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Per input, for --method complete.")
    ] = 30.0,
    attack: Annotated[bool, Option(help="Look for the nearest counterexample too.")] = True,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    threads: Annotated[int | None, Option(metavar="N", help="Default: all.")] = None,
    device: Annotated[str, Option(metavar="auto|cpu|gpu", help="For linear bounds.")] = "auto",
    signature: options.Signature = None,
    decision_threshold: options.DecisionThreshold = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    verbose: Annotated[
        bool, Option("--verbose", help="Show the margin's bounds at each radius tried.")
    ] = False,
    report: options.ReportFile = None,
    as_json: options.Json = False,
) -> None:
    """Prove how far each input can move before its class can change."""
    from fuzzer.reporting.certification import certification_text

    with working(as_json):
        result = fuzzer.certify(
            model,
            inputs=inputs,
            labels=labels,
            norm=norm,
            range=ranges_by_name(ranges),
            target=target,
            method=method,
            timeout=timeout,
            attack=attack,
            **scaling(scale, mean, std),
            threads=threads,
            device=device,
            signature=signature,
            decision_threshold=decision_threshold,
            imports=imports or (),
            trust=trust,
            progress=True,
            report=report,
        )
    text = certification_text(result, verbose) + wrote(report)
    finish(as_json, result.to_json(verbose), text, Exit.FAULT if result.fault else Exit.CLEAN)
