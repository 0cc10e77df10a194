import time
from dataclasses import replace

from fuzzer.errors import InputError, unknown_name
from fuzzer.inputs.domain import Limits, norm_key
from fuzzer.loading.options import runtime_options, scaling_of
from fuzzer.loading.preparation import Prepared, prepare, spare_parameters
from fuzzer.loading.source import Source
from fuzzer.options import takes
from fuzzer.options.parsing import parse_seconds
from fuzzer.options.proofs import CertifyOptions
from fuzzer.outputs.decision import main_scores
from fuzzer.outputs.heads import Scores
from fuzzer.outputs.meaning import require_threshold
from fuzzer.processes.phases import phase
from fuzzer.proving.radii import Radii
from fuzzer.reporting.certification import Certification
from fuzzer.reporting.page_files import page_file, save_page
from fuzzer.verification.networks.accelerated import bounding_device
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.classifier import Classifier
from fuzzer.verification.networks.search import load_kernels
from fuzzer.verification.scope import Scope, cause_of

METHODS = ("linear", "optimized", "complete")


@takes(CertifyOptions)
def certify(options: CertifyOptions) -> Certification:
    """Find each input's largest radius within which its class provably cannot change.

    The options are those of `fuzz certify`. `timeout` is per input, and limits only `complete`, or
    the search for the upper bound alone in a model that cannot be read.
    """
    norm, method, target = norm_key(options.norm), options.method, options.target
    if method not in METHODS:
        raise unknown_name("method", method, METHODS)
    timeout = parse_seconds("--timeout", options.timeout)
    page = None if options.report is None else page_file(options.report)
    source = Source.of(options.model)
    runtime = runtime_options(options, options.signature, options.device, options.threads)
    limits = Limits(options.range, norm=norm, must_vary=False)
    ready = prepare(
        source.open(replace(runtime, device="cpu")),  # A GPU may round more than is allowed for.
        source.name,
        seeds=options.inputs,
        labels=options.labels,
        spec=None,
        scaling=scaling_of(options),
        limits=limits,
        withheld=spare_parameters(source),
    )
    head = _deciding_output(ready, options.decision_threshold)
    radii, unproved, fault = Radii(ready, limits, target, timeout), None, False
    try:
        with phase("Reading the network"):
            classifier = Classifier.of(ready.model, ready.seeds.rows, head, radii.units)
    except InputError as refusal:
        if not options.attack or head.shape[0] > 1:
            raise
        started, unproved = time.perf_counter(), cause_of(refusal)
        results = radii.searched(head, options.decision_threshold)
    else:
        bounder = Bounder(classifier.network, options.threads, bounding_device(runtime))
        load_kernels()
        started = time.perf_counter()
        results, fault = radii.proved(classifier, bounder, method, options.attack)
    seconds, covers = time.perf_counter() - started, Scope.of(ready.model, ready.domain)
    method = "fuzz" if unproved else method
    found = Certification(
        source.name, method, norm, target, seconds, results, covers, fault, unproved
    )
    if page:
        from fuzzer.reporting.pages.certification import certification_page

        labelled = ready.seeds.labels is not None
        save_page(page, certification_page(found, ready.domain, ready.seeds.rows, labelled))
    return found


def _deciding_output(ready: Prepared, threshold: float | None) -> Scores:
    """Find the scores that decide the class. A proof must not rest on a guessed threshold."""
    require_threshold(threshold)
    head = main_scores(ready.model, threshold, ready.seeds.labels)
    if head.width == 1 and head.are_probabilities and not head.logits and head.threshold is None:
        raise InputError(
            f"{ready.model.name} gives one number from 0 to 1 that is no sigmoid, so its classes "
            "are unclear. Say where they part, as with --decision-threshold 0.5."
        )
    return head
