from pathlib import Path
from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import Exit, finish, working, wrote
from fuzzer.cli.values import numbers, ranges_by_name

_EXITS = {"holds": Exit.CLEAN, "violated": Exit.FOUND, "unknown": Exit.UNDECIDED}


def verify(
    model: options.ModelPath,
    spec: options.Spec = None,
    limits: Annotated[
        list[str] | None,
        Option("--range", metavar="[NAME] LOW HIGH", help="Valid values. It overrides the spec."),
    ] = None,
    mean: Annotated[str | None, Option(metavar="M", help="Subtract it from --range.")] = None,
    std: Annotated[str | None, Option(metavar="S", help="Then divide --range by it.")] = None,
    condition: Annotated[
        str | None, Option(metavar="C", help="Which inputs are meant: a formula or a file.")
    ] = None,
    property: Annotated[
        str | None, Option(metavar="P", help="What must be true of them: a formula or a file.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="A DeepSaucer config.json that names all three.")
    ] = None,
    vnnlib: Annotated[
        Path | None, Option(metavar="FILE", help="Or a VNN-LIB file, which may be gzipped.")
    ] = None,
    oracle: Annotated[
        str | None,
        Option(
            metavar="NAME", help="branch, smt, cert or FILE.py:NAME. Default: branch, then smt."
        ),
    ] = None,
    ranges: Annotated[
        bool, Option("--ranges", help="Give boxes outside which the property is proved.")
    ] = False,
    extremes: Annotated[
        bool, Option("--extremes", help="Give each output's minimum and maximum.")
    ] = False,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For all of the work. Default: 300.")
    ] = None,
    threads: Annotated[int | None, Option(metavar="N", help="Default: all.")] = None,
    signature: options.Signature = None,
    decision_threshold: options.DecisionThreshold = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    report: options.ReportFile = None,
    as_json: options.Json = False,
) -> None:
    """Prove a property for every valid input, or find a counterexample."""
    from fuzzer.reporting.verification.text import verification_text

    with working(as_json):
        result = fuzzer.verify(
            model,
            spec=spec,
            range=ranges_by_name(limits),
            mean=numbers("--mean", mean),
            std=numbers("--std", std),
            condition=condition,
            property=property,
            config=config,
            vnnlib=vnnlib,
            oracle=oracle,
            ranges=ranges,
            extremes=extremes,
            timeout=timeout,
            threads=threads,
            signature=signature,
            decision_threshold=decision_threshold,
            imports=imports or (),
            trust=trust,
            report=report,
        )
    ends = [end for each in (result.extremes or {}).values() for end in vars(each).values()]
    code = _EXITS[result.verdict or ("holds" if all(end.exact for end in ends) else "unknown")]
    finish(as_json, result.to_json(), verification_text(result) + wrote(report), code)
