import time
from dataclasses import replace
from math import inf

import numpy as np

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
from fuzzer.properties.region import Region
from fuzzer.reporting.certification import Certificate, Certification
from fuzzer.reporting.page_files import page_file, save_page
from fuzzer.targets.accuracy import label_readings
from fuzzer.verification.networks.accelerated import bounding_device
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.classifier import Classifier
from fuzzer.verification.networks.radius import Bracket, RadiusSearch
from fuzzer.verification.networks.search import load_kernels
from fuzzer.verification.scope import Scope

METHODS = ("linear", "optimized", "complete")


@takes(CertifyOptions)
def certify(options: CertifyOptions) -> Certification:
    """Find each input's largest radius within which its class provably cannot change.

    The options are those of `fuzz certify`. `timeout` is per input, and limits only `complete`.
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
    with phase("Reading the network"):
        classifier = Classifier.of(ready.model, ready.seeds.rows, head, _units(ready))
    centres, classes = classifier.lowered.rows(ready.seeds.rows), len(classifier.scores)
    if target is not None and not 0 <= target < classes:
        raise InputError(f"--target {target} is no class of {source.name}. Use 0 to {classes - 1}.")
    if (gaps := np.flatnonzero(~np.isfinite(centres).all(axis=1))).size:
        raise InputError(f"Input {gaps[0]} holds a value that is not finite. Fill or remove it.")
    bounder = Bounder(classifier.network, options.threads, bounding_device(runtime))
    search = _search(classifier, ready, float(norm), _clipped(ready, limits), target, bounder)
    load_kernels()
    started = time.perf_counter()

    predicted = classifier.predict(centres)
    wanted = _labels(ready, predicted, classes)
    brackets = [Bracket(*each) for each in zip(centres, wanted.tolist(), strict=True)]
    todo = [brackets[row] for row in np.flatnonzero((wanted == predicted) & (wanted != target))]
    at_once = 1 if method == "complete" else bounder.batch_size
    with phase("Certifying", len(todo)) as certifying:
        for start in np.arange(0, len(todo), at_once):
            batch = todo[start : start + at_once]
            search.run(batch, method, options.attack, timeout if method == "complete" else inf)
            search.audit(batch)
            certifying.advance(len(batch))
    if fault := any(each.is_refuted for each in brackets):
        brackets = [replace(each, radius=0.0, steps=[]) for each in brackets]
    results = [
        _certificate(classifier, row, bracket, int(predicted[row]), target)
        for row, bracket in enumerate(brackets)
    ]
    seconds, covers = time.perf_counter() - started, Scope.of(ready.model, ready.domain)
    found = Certification(source.name, method, norm, target, seconds, results, covers, fault)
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


def _moving(ready: Prepared) -> np.ndarray:
    return np.concatenate([np.full(space.size, not space.frozen) for space in ready.domain.inputs])


def _units(ready: Prepared) -> np.ndarray:
    """Return each element's step of 1 in the units of the radii, which apply before --std."""
    spaces = ready.domain.inputs
    return np.concatenate([np.broadcast_to(abs(s.per_element(s.std)), s.size) for s in spaces])


def _clipped(ready: Prepared, limits: Limits) -> np.ndarray:
    """Mark the elements that were given a range. The inputs' own span is no limit."""
    parts = []
    for space in ready.domain.inputs:
        names = [feature.name for feature in getattr(space, "features", ())] or [space.name]
        given = [bool(limits.range_of(name, space.name)) for name in names]
        parts.append(np.broadcast_to(given, space.size))
    return np.concatenate(parts)


def _search(
    classifier: Classifier,
    ready: Prepared,
    norm: float,
    is_clipped: np.ndarray,
    target: int | None,
    bounder: Bounder,
) -> RadiusSearch:
    region, units = Region.of(ready.domain), classifier.lowered.units
    # A limit covers what it is cast to, as in `verify`.
    low = np.where(is_clipped, np.minimum(region.low, region.low.astype(np.float32)) * units, -inf)
    high = np.where(
        is_clipped, np.maximum(region.high, region.high.astype(np.float32)) * units, inf
    )
    return RadiusSearch(classifier, norm, (low, high), ~_moving(ready), target, bounder)


def _labels(ready: Prepared, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Read the labels as classes. Without any, each input keeps its predicted class."""
    labels = ready.seeds.labels
    if labels is None:
        return predicted
    readings = label_readings(labels.reshape(len(labels), -1), (), classes)
    readings = [
        each.argmax(axis=1) if each.shape[1] == classes else each.ravel() for each in readings
    ]
    valid = [r for r in readings if len(r) == len(labels) and np.isin(r, np.arange(classes)).all()]
    if not valid:
        raise InputError(
            f"The labels of {ready.seeds.origin} are not classes of {ready.model.name}. Give "
            f"numbers from 0 to {classes - 1}; without labels, the model's own answers are used."
        )
    return max(valid, key=lambda reading: (reading == predicted).sum()).astype(int)


def _certificate(
    classifier: Classifier, row: int, bracket: Bracket, predicted: int, target: int | None
) -> Certificate:
    label, point = bracket.label, bracket.counterexample
    skipped = "its class is the target" if label == target else None
    upper = None if point is None else bracket.upper
    if predicted != label:
        skipped, upper = "misclassified", 0.0 if target in (None, predicted) else None
    found = None
    if point is not None:
        found = {name: rows[0] for name, rows in classifier.lowered.batch(point[None]).items()}
    radius = float(bracket.radius)
    return Certificate(row, label, predicted, radius, upper, found, skipped, bracket.steps)
