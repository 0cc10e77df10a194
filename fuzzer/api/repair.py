import math
from dataclasses import replace
from pathlib import Path

from fuzzer.campaign.opening import Overrides
from fuzzer.campaign.stored import open_store
from fuzzer.errors import InputError
from fuzzer.options import takes
from fuzzer.options.objective import ObjectiveOptions
from fuzzer.options.parsing import parse_seconds
from fuzzer.options.stored import RepairOptions
from fuzzer.processes.phases import phase
from fuzzer.processes.scratch import Scratch
from fuzzer.repairs.conversions import repair_conversion
from fuzzer.repairs.files import require_writable
from fuzzer.repairs.nans import repair_nans
from fuzzer.repairs.probe import Probe
from fuzzer.repairs.retest import Retest
from fuzzer.reporting.page_files import page_file, save_page
from fuzzer.reporting.repair import Repair


@takes(RepairOptions)
def repair(options: RepairOptions) -> Repair:
    """Write a model to `out` on which a campaign's findings are gone, and search it for more.

    A conversion is made again, with some layers in float32. An ONNX model that gives NaN is
    rewritten. For a model that is source code, the result has suggestions, and nothing is written.
    """
    seconds = math.inf if options.time is None else parse_seconds("--time", options.time)
    ObjectiveOptions(min_margin=options.min_margin).check()
    if not 0 <= options.max_float <= 1:
        raise InputError(f"--max-float {options.max_float} is no share. Give a number from 0 to 1.")
    out = None if options.out is None else Path(options.out)
    page = None if options.report is None else page_file(options.report)
    if out and page and out.resolve() == page.resolve():
        raise InputError("--out and --report are the same file. Give each its own name.")
    with open_store(options.directory) as store, Scratch() as folder, phase("Repairing"):
        retest = Retest(store, Overrides.of(options), seconds)
        if out:
            sources = retest.campaign.model.source, retest.campaign.twin_source
            require_writable(out, [each.path for each in sources if each and each.path])
        _require_findings(retest, options.min_margin)
        retest.min_margin = retest.min_margin if options.min_margin is None else options.min_margin
        probe = Probe(retest, options.trust)
        if retest.is_about_a_conversion:
            result = repair_conversion(retest, probe, out, folder, options.max_float)
        else:
            result = repair_nans(retest, probe, out, folder)
    if not page:
        return result
    from fuzzer.reporting.pages.repair import repair_page

    return replace(result, report=save_page(page, repair_page(result)))


def _require_findings(retest: Retest, min_margin: float | None) -> None:
    record, name = retest.record, retest.store.name
    if record.settings.objective not in ("nan", "quantization") or len(record.against) > 1:
        raise InputError(
            f"{name} cannot be repaired. Give a campaign of --objective nan, or of --objective "
            "quantization with one twin."
        )
    if not retest.findings:
        raise InputError(f"{name} has no finding, so there is nothing to repair.")
    if min_margin is not None and not record.against:
        raise InputError(f"--min-margin is for comparisons, and {name} has NaNs. Remove it.")
