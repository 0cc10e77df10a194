from pathlib import Path
from typing import Annotated

from typer import Option

import fuzzer
from fuzzer.cli import options
from fuzzer.cli.output import finish, working
from fuzzer.cli.values import scaling


def inspect(
    model: options.ModelPath,
    seeds: options.Seeds = None,
    labels: options.Labels = None,
    spec: options.Spec = None,
    scale: options.Scale = None,
    mean: options.Mean = None,
    std: options.Std = None,
    write_spec: Annotated[
        Path | None, Option(metavar="FILE", help="Draft a spec from the model and the seeds.")
    ] = None,
    signature: options.Signature = None,
    imports: options.Imports = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, layers and risky operations."""
    from fuzzer.reporting.inspection import inspection_text

    with working(as_json):
        result = fuzzer.inspect(
            model,
            seeds=seeds,
            labels=labels,
            spec=spec,
            **scaling(scale, mean, std),
            write_spec=write_spec,
            signature=signature,
            imports=imports or (),
            trust=trust,
        )
    wrote = f"\n\nWrote {write_spec}. Its limits are the seeds' own: widen them to what is valid."
    finish(as_json, result.to_json(), inspection_text(result) + wrote * bool(write_spec))
