from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError
from fuzzer.inputs.domain import Limits, PerInput
from fuzzer.inputs.scaling import Numbers, Range, Scaling
from fuzzer.inputs.spec import SpecSource, output_names
from fuzzer.loading.region import load
from fuzzer.loading.source import Source
from fuzzer.options.types import PathLike, Paths, paths
from fuzzer.oracles import Oracle
from fuzzer.oracles.choice import choose_oracles
from fuzzer.oracles.inquiry import Inquiry
from fuzzer.properties.language import parse_claims, parse_condition
from fuzzer.properties.names import Names
from fuzzer.properties.syntax import FormulaSource, read_formula
from fuzzer.proving.config import Config, read_config
from fuzzer.proving.work import Work
from fuzzer.reporting.page_files import page_file, save_page
from fuzzer.reporting.verification import Verification
from fuzzer.targets import Options
from fuzzer.verification.running import names_of

DEFAULT_SECONDS = 300.0


def verify(
    model: Any,
    *,
    spec: SpecSource | None = None,
    range: PerInput[Range] = None,
    mean: Numbers = None,
    std: Numbers = None,
    condition: FormulaSource | None = None,
    property: FormulaSource | None = None,
    config: PathLike | None = None,
    vnnlib: PathLike | None = None,
    oracle: str | Oracle | None = None,
    ranges: bool = False,
    extremes: bool = False,
    timeout: float | None = None,
    threads: int | None = None,
    signature: str | None = None,
    decision_threshold: float | None = None,
    imports: Paths = (),
    trust: bool = False,
    report: PathLike | None = None,
) -> Verification:
    """Prove that `property` is true of every valid input that meets `condition`, or refute it.

    Both are formulas or files of them. An option that is given overrides `config`. A `vnnlib`
    file states the inputs and the property together. `report` is an HTML file to write.
    """
    if vnnlib is not None and (condition, property, config) != (None, None, None):
        raise InputError(
            "--vnnlib states the whole question. Remove --condition, --property and --config."
        )
    if not range and (mean is not None or std is not None):
        raise InputError("--mean and --std convert only --range. Give one, or remove them.")
    stored = Config() if config is None else read_config(Path(config))
    spec = stored.spec if spec is None else spec
    condition = stored.condition if condition is None else condition
    property = stored.property if property is None else property
    seconds = (stored.timeout or DEFAULT_SECONDS) if timeout is None else timeout
    ranges = ranges or stored.ranges
    _check(
        bool(spec or range or vnnlib),
        (property, vnnlib) != (None, None),
        ranges,
        extremes,
        seconds,
    )
    page = None if report is None else page_file(report)

    source = Source.of(model)
    target = source.open(
        Options("cpu", threads, trust=trust, imports=paths(imports), signature=signature)
    )
    loaded, region = load(target, source.name, spec, Limits(range), Scaling(None, mean, std))
    names = names_of(loaded, region.domain, output_names(spec), decision_threshold)
    inquiry = Inquiry(loaded, region, choose_oracles(oracle, loaded, threads))
    if vnnlib is not None:
        work = _vnnlib_work(Path(vnnlib), inquiry, names)
    else:
        claims = [] if property is None else parse_claims(property, names, condition)
        work = Work(inquiry, names, claims, parse_condition(condition, names), stored)
    result = work.result(seconds, ranges, extremes)
    if page:
        from fuzzer.reporting.pages.verification import verification_page

        given = {"Condition": condition, "Property": property}
        question = {key: read_formula(each, key).text for key, each in given.items() if each}
        question |= {"VNN-LIB file": Path(vnnlib).name} if vnnlib else {}
        valid = work.inquiry.region.narrowed(work.condition)[0]
        save_page(page, verification_page(result, source.name, question, names.features, valid))
    return result


def _check(
    has_limits: bool,
    has_property: bool,
    ranges: bool,
    extremes: bool,
    seconds: float,
) -> None:
    if not has_limits:
        raise InputError(
            "Say which inputs are valid, with --spec, --range, --config or --vnnlib. "
            "`fuzz inspect MODEL --seeds ROWS --write-spec FILE` drafts a spec."
        )
    if not has_property and (ranges or not extremes):
        raise InputError("There is nothing to prove. Give a --property, such as 'y >= 0'.")
    if not seconds > 0:
        raise InputError(f"--timeout {seconds:g} is not valid. Give seconds above 0, or inf.")


def _vnnlib_work(path: Path, inquiry: Inquiry, names: Names) -> Work:
    from fuzzer.properties.vnnlib import read_vnnlib

    file = read_vnnlib(path)
    declared, actual = (len(file.low), file.outputs), (len(names.inputs), len(names.outputs))
    if declared != actual:
        raise InputError(
            f"{path} declares {declared[0]} inputs and {declared[1]} outputs, but "
            f"{inquiry.model.name} has {actual[0]} and {actual[1]}. Check both paths."
        )
    if (file.low <= file.high).all():
        box = inquiry.region.within(file.low, file.high)
        inquiry = replace(inquiry, region=replace(box, missing=box.missing & False))
    # VNN-LIB asks only whether its assertions can be met, so contradictory ones hold too.
    return Work(inquiry, names, [file.claim], file.claim.condition, Config(), may_be_vacuous=True)
