from dataclasses import replace
from pathlib import Path

from fuzzer.errors import InputError
from fuzzer.inputs.domain import Limits
from fuzzer.inputs.scaling import Scaling
from fuzzer.inputs.spec import output_names
from fuzzer.loading.options import runtime_options
from fuzzer.loading.region import load, load_around
from fuzzer.loading.source import Source
from fuzzer.options import takes
from fuzzer.options.parsing import parse_seconds
from fuzzer.options.proofs import VerifyOptions
from fuzzer.oracles.choice import choose_oracles
from fuzzer.oracles.inquiry import Inquiry
from fuzzer.properties.cases import Case
from fuzzer.properties.formula import TRUE
from fuzzer.properties.language import parse_claims, parse_condition
from fuzzer.properties.names import Names
from fuzzer.properties.syntax import read_formula
from fuzzer.properties.vnnlib import VnnLib, read_vnnlib
from fuzzer.proving.config import Config, read_config
from fuzzer.proving.vnnlib import fitted_inputs, region_for, result_path, save_result
from fuzzer.proving.work import Work
from fuzzer.reporting.page_files import page_file, save_page
from fuzzer.reporting.verification import Verification
from fuzzer.verification.running import names_of

_FROM_SEEDS = (
    "Valid inputs keep to the seeds' own limits, whole numbers and gaps, unless --range or --spec "
    "allows more."
)


@takes(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Prove that `property` is true of every valid input that meets `condition`, or refute it.

    Both are formulas or files of them. An option that is given overrides `config`. A `vnnlib`
    file states the inputs and the property together. `report` is an HTML file to write.
    """
    _require_one_question(options)
    stored = Config() if options.config is None else read_config(Path(options.config))
    spec = stored.spec if options.spec is None else options.spec
    condition = stored.condition if options.condition is None else options.condition
    property = stored.property if options.property is None else options.property
    timeout = (stored.timeout or None) if options.timeout is None else options.timeout
    vnnlib, ranges = options.vnnlib, options.ranges or stored.ranges
    if not (spec or options.range or vnnlib) and options.seeds is None:
        raise InputError(
            "Say which inputs are valid, with --seeds, --spec, --range, --config or --vnnlib. "
            "`fuzz inspect MODEL --seeds ROWS --write-spec FILE` drafts a spec."
        )
    if (property, vnnlib) == (None, None) and (ranges or not options.extremes):
        raise InputError("There is nothing to prove. Give a --property, such as 'y >= 0'.")
    seconds = None if timeout is None else parse_seconds("--timeout", timeout)
    page = None if options.report is None else page_file(options.report)
    answer = None if options.result_file is None else result_path(Path(options.result_file))
    file = None if vnnlib is None else read_vnnlib(Path(vnnlib))

    source = Source.of(options.model)
    target = source.open(runtime_options(options, options.signature, "cpu", options.threads))
    if file and spec is None:
        target.inputs = fitted_inputs(target.inputs, file)
    scaling = Scaling(None, options.mean, options.std)
    limits = Limits(options.range)
    if options.seeds is None:
        loaded, region = load(target, source.name, spec, limits, scaling)
    else:
        loaded, region = load_around(target, source.name, options.seeds, spec, limits, scaling)
    names = names_of(loaded, region.domain, output_names(spec), options.decision_threshold)
    inquiry = Inquiry(loaded, region, choose_oracles(options.oracle, loaded, options.threads))
    if file:
        work = _vnnlib_work(file, inquiry, names, ranges or options.extremes)
    else:
        claims = [] if property is None else parse_claims(property, names, condition)
        work = Work(
            inquiry, names, list(map(Case, claims)), parse_condition(condition, names), stored
        )
    result = work.result(seconds, ranges, options.extremes)
    if options.seeds is not None and not result.counterexample:
        result = replace(result, notes=[*result.notes, _FROM_SEEDS])
    if file and answer:
        save_result(answer, file, result)
    if page:
        from fuzzer.reporting.pages.verification import verification_page

        given = {"Condition": condition, "Property": property}
        question = {key: read_formula(each, key).text for key, each in given.items() if each}
        question |= {"VNN-LIB file": Path(vnnlib).name} if vnnlib else {}
        valid = work.inquiry.region.narrowed(work.condition)[0]
        save_page(page, verification_page(result, source.name, question, names.features, valid))
    return result


def _require_one_question(options: VerifyOptions) -> None:
    others = options.condition, options.property, options.config
    if options.vnnlib is not None and others != (None, None, None):
        raise InputError(
            "--vnnlib states the whole question. Remove --condition, --property and --config."
        )
    if not options.range and (options.mean is not None or options.std is not None):
        raise InputError("--mean and --std convert only --range. Give one, or remove them.")
    if options.result_file is not None and options.vnnlib is None:
        raise InputError("--result-file answers a VNN-LIB file. Give --vnnlib, or use --json.")


def _vnnlib_work(file: VnnLib, inquiry: Inquiry, names: Names, measures: bool) -> Work:
    """Ask about each box by itself, unless ranges or extremes need one claim for them all."""
    inquiry = replace(inquiry, region=region_for(file, inquiry.model, inquiry.region))
    if measures and file.varied:
        raise InputError(f"{file.path} has two networks. Remove --ranges and --extremes.")
    cases, condition = (
        ([Case(file.claim)], file.claim.condition) if measures else (file.cases, TRUE)
    )
    # VNN-LIB asks only whether its assertions can be met, so contradictory ones hold too.
    return Work(inquiry, names, cases, condition, Config(), may_be_vacuous=True)
