from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

import fuzzer
from fuzzer.cli.output import Executions, Json, MaxFindings, Trust, finish_summary, working
from fuzzer.errors import InputError

_NUMBERS_AFTER = {"--range": 2, "--epsilon": 1}


class RunCommand(TyperCommand):
    """Lets `--range` and `--epsilon` take an input's name before their numbers."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, list(_join_values(args)))


def run(
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="A .keras or .onnx file; omit it for an example."),
    ] = None,
    objective: Annotated[str, Option(metavar="NAME", help="nan, or FILE.py:NAME.")] = "nan",
    seeds: Annotated[
        Path | None, Option(metavar="PATH", help="Inputs to start from: .npy or .npz.")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        Option(
            "--range", metavar="[INPUT] LOW HIGH", help="Valid values. Default: the seeds' own."
        ),
    ] = None,
    epsilon: Annotated[
        list[str] | None,
        Option(metavar="[INPUT] E", help="How far an input may move from its seed. Default: any."),
    ] = None,
    norm: Annotated[str, Option(metavar="inf|2|1", help="How --epsilon is measured.")] = "inf",
    mutate: Annotated[
        list[str] | None, Option(metavar="INPUT", help="Vary this integer input too.")
    ] = None,
    freeze: Annotated[
        list[str] | None, Option(metavar="INPUT", help="Keep this input as it is.")
    ] = None,
    gradients: Annotated[
        bool, Option("--gradients", help="Also look for non-finite gradients.")
    ] = False,
    time: Annotated[
        str | None, Option(metavar="T", help="Search time: 30s (the default), 12h, forever.")
    ] = None,
    executions: Executions = None,
    max_findings: MaxFindings = None,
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
    imports: Annotated[
        list[Path] | None,
        Option("--import", metavar="FILE.py", help="Defines custom Keras layers."),
    ] = None,
    trust: Trust = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: a new folder in fuzz-runs/.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start a campaign.

    Example: fuzz run model.keras --objective nan --seeds seeds.npy --range 0 1
    """
    with working(as_json):
        radii = _per_input("--epsilon", epsilon)
        summary = fuzzer.run(
            model,
            objective=objective,
            seeds=seeds,
            range={
                name: (low, high) for name, (low, high) in _per_input("--range", ranges).items()
            },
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


def _join_values(args: list[str]) -> Iterator[str]:
    """Make `--range image 0 1` one value, since the parser needs a fixed count."""
    rest = list(args)
    while rest:
        option, equals, attached = rest[0].partition("=")
        if option not in _NUMBERS_AFTER:
            yield rest.pop(0)
            continue
        rest[:1] = [attached] if equals else []
        words: list[str] = []
        while rest and not rest[0].startswith("--"):
            words += rest.pop(0).replace("=", " ").split()
            if not words or len(words) - (not _is_number(words[0])) >= _NUMBERS_AFTER[option]:
                break
        yield f"{option}={' '.join(words)}"


def _per_input(option: str, values: list[str] | None) -> dict[str | None, list[float]]:
    parsed = {}
    for value in values or ():
        words = value.split()
        name = words.pop(0) if words and not _is_number(words[0]) else None
        if len(words) != _NUMBERS_AFTER[option] or not all(map(_is_number, words)):
            usage = "LOW HIGH" if option == "--range" else "E"
            raise InputError(f"{option} {value} is not valid. Write {option} [INPUT] {usage}.")
        parsed[name] = list(map(float, words))
    return parsed


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True
