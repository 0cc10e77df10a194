import time
from functools import partial
from pathlib import Path

import numpy as np

from fuzzer.criteria.comparison import Comparison
from fuzzer.criteria.coverage import CoverageMap
from fuzzer.criteria.criteria import Criterion
from fuzzer.criteria.measurement import Measurement
from fuzzer.criteria.survey import select as select_rows
from fuzzer.engine.placement import batch_size_for
from fuzzer.errors import InputError, require_whole, unknown_name
from fuzzer.inputs.domain import Limits
from fuzzer.loading.options import runtime_options, scaling_of
from fuzzer.loading.preparation import load_like, prepare, spare_parameters
from fuzzer.loading.processors import beside_another, with_processor
from fuzzer.loading.source import Source
from fuzzer.options import keywords, takes
from fuzzer.options.analysis import MeasureOptions
from fuzzer.options.criteria import CLUSTERS, PAIRED, PROFILED, SINGLE, CoverageOptions
from fuzzer.options.types import PathLike, listed
from fuzzer.reporting.coverage import (
    Changes,
    Count,
    CoverageReport,
    InputChange,
    LayerChange,
    LayerCoverage,
    NeuronChange,
    Selection,
)
from fuzzer.reporting.drafts import drafted
from fuzzer.reporting.npz import write_inputs
from fuzzer.reporting.page_files import page_file, save_page
from fuzzer.targets import Options
from fuzzer.targets.adapting import adapted
from fuzzer.targets.cpu_answers import require_cpu_answers
from mutators.device import row_count, take_rows

_MOST_CHANGES = 20
_CACHED_ROWS = 256  # With more, a convolution's output has left the cache when it is read.


@takes(MeasureOptions)
def coverage(options: MeasureOptions) -> CoverageReport:
    """Measure how thoroughly `inputs` exercise a network. The options are those of the command.

    `out` is a new .npz file for the inputs that `select` picks, and `report` an HTML file.
    """
    runtime = runtime_options(options, options.signature, options.device, options.threads)
    return runtime.gpu.attempt(lambda: _measure(options, runtime))


def _measure(options: MeasureOptions, runtime: Options) -> CoverageReport:
    settings = CoverageOptions(**keywords(options, CoverageOptions))
    radius, select, out = options.radius, options.select, options.out
    names = _criteria(listed(options.criterion), options.profile is not None)
    _check(names, radius, select, out)
    page = None if options.report is None else page_file(options.report)
    scaling = scaling_of(options)
    source = with_processor(Source.of(options.model), options.processor, options.inputs, scaling)
    ready = prepare(
        source.open(runtime),
        source.name,
        seeds=options.inputs,
        labels=options.labels,
        spec=options.spec,
        scaling=scaling,
        limits=Limits(must_vary=False),
        withheld=spare_parameters(source),
    )
    if runtime.gpu.needs_checking:
        require_cpu_answers(ready.model, partial(source.open, runtime.on_cpu), ready.domain)
    rows, models = ready.seeds.rows, [ready.model]
    known = None if options.profile is None else load_like(ready, options.profile, scaling)
    if options.compare is not None:
        other = beside_another(Source.of(options.compare), source)
        models.append(adapted(other.open(runtime), rows, other.name, ready.domain))
    size = min(
        batch_size_for(ready.model, ready.domain),
        _CACHED_ROWS * (1 if ready.model.device.is_host else 64),
    )
    measurements = [
        Measurement(
            each, names, settings, size, keeps_values=bool(select), needs_neurons=len(models) > 1
        )
        for each in models
    ]
    for measurement in measurements:
        measurement.warm_up(take_rows(rows, slice(1)), profiled=known is not None)

    started = time.perf_counter()
    first, comparison, times_on = measurements[0], None, np.zeros(1, int)
    if options.compare is not None:
        comparison = Comparison(
            first.neurons, measurements[1].neurons, (models[0].name, models[1].name)
        )
    with np.errstate(all="ignore"):
        for values in zip(*(each.run(rows, known) for each in measurements), strict=True):
            if comparison:
                comparison.add(*values)
            if page:
                times_on = times_on + (values[0] > options.threshold).sum(axis=0)
        for measurement in measurements:
            radius = measurement.finish(radius)
    selected = None
    if select:
        chosen, criteria = _selected(first, select)
        selected = Selection(chosen, criteria)
        if out is not None:
            kept = {"original:index": np.array(chosen)} | (
                {} if ready.seeds.labels is None else {"y": ready.seeds.labels[chosen]}
            )
            with drafted(Path(out)) as draft:
                write_inputs(take_rows(rows, chosen), ready.domain, kept, draft)
    result = CoverageReport(
        model=source.name,
        inputs=row_count(rows),
        criteria=_totals(first, row_count(rows)),
        layers=_layers(first),
        radius=radius,
        compare=_changes(comparison, measurements[1], first, row_count(rows))
        if comparison
        else None,
        selected=selected,
        seconds=time.perf_counter() - started,
        warnings=runtime.gpu.notices,
    )
    if page:
        save_page(page, _page(result, first, times_on / result.inputs, comparison))
    return result


def _page(
    result: CoverageReport,
    measurement: Measurement,
    activity: np.ndarray,
    comparison: Comparison | None,
) -> str:
    from fuzzer.reporting.pages.coverage import coverage_page

    columns = [measurement.neurons.columns[number] for number in _listed_layers(measurement)]
    differences = []
    if comparison:
        weights = comparison.weights
        differences = [weights[each] for each in measurement.neurons.hidden_columns]
    return coverage_page(result, [activity[each] for each in columns], differences)


def _criteria(names: list[str], has_profile: bool) -> list[str]:
    known = [*SINGLE, *PAIRED, CLUSTERS]
    names = [part.strip().lower() for name in names for part in name.split(",")]
    usable = [name for name in known if has_profile or name not in PROFILED]
    groups = {"all": usable, "mcdc": list(PAIRED)}
    names = [each for name in names for each in groups.get(name, [name])]
    for name in names:
        if name not in known:
            raise unknown_name("criterion", name, [*known, *groups])
        if name not in usable:
            raise InputError(
                f"{name} needs each neuron's usual range. Give training inputs with --profile."
            )
    return list(dict.fromkeys(names)) or [name for name in usable if name in SINGLE]


def _check(
    names: list[str], radius: float | None, select: int | None, out: PathLike | None
) -> None:
    require_whole("--select", select, 1)
    if radius is not None and not 0 <= radius < np.inf:
        raise InputError(f"--radius {radius} is not a distance. Give a number from 0 up.")
    if select and not set(names) & set(SINGLE):
        raise InputError(
            f"--select keeps the criteria of single inputs. Add one of: {', '.join(SINGLE)}."
        )
    if out is not None and not select:
        raise InputError("--out is for the inputs that --select picks. Give --select N too.")
    if out is not None and Path(out).exists():
        raise InputError(f"{out} exists, and may be a test set. Choose another name.")


def _count(covered: CoverageMap) -> Count:
    return Count(int(covered.hit.sum()), len(covered.hit))


def _totals(measurement: Measurement, inputs: int) -> dict[str, Count]:
    return {
        name: Count(measurement.clusters, inputs)
        if name == CLUSTERS
        else _count(measurement.maps[name])
        for name in measurement.names
    }


def _layers(measurement: Measurement) -> list[LayerCoverage]:
    if not measurement.maps:
        return []
    neurons, seen = measurement.neurons, measurement.seen
    threshold = neurons.rules.threshold
    counts = {name: covered.counts() for name, covered in measurement.maps.items()}
    layers = [
        LayerCoverage(
            layer.name,
            columns.stop - columns.start,
            np.flatnonzero(~(seen.high[columns] > threshold)).tolist(),
            np.flatnonzero(seen.low[columns] > threshold).tolist(),
            {name: Count(*each[number]) for name, each in counts.items() if number in each},
        )
        for number, (layer, columns) in enumerate(zip(neurons.layers, neurons.columns, strict=True))
    ]
    return [layers[number] for number in _listed_layers(measurement)]


def _listed_layers(measurement: Measurement) -> list[int]:
    """Number the hidden layers, and any other that a criterion counts."""
    counted = {number for covered in measurement.maps.values() for number in covered.counts()}
    return sorted({*counted, *range(len(measurement.neurons.hidden))}) if measurement.maps else []


def _selected(measurement: Measurement, most: int) -> tuple[list[int], dict[str, Count]]:
    fresh = {name: each.new_map() for name, each in measurement.coverages.items()}
    single = {name: covered for name, covered in fresh.items() if isinstance(covered, Criterion)}
    chosen = select_rows(measurement.values.table(), list(single.values()), most)
    return chosen, {name: _count(covered) for name, covered in single.items()}


def _changes(comparison: Comparison, other: Measurement, own: Measurement, inputs: int) -> Changes:
    neurons, (differences, flips) = own.neurons, comparison.by_neuron
    owners, by_input = neurons.layer_numbers(), comparison.by_input

    def largest(values: np.ndarray) -> list[int]:
        return [n for n in np.argsort(-values, kind="stable")[:_MOST_CHANGES].tolist() if values[n]]

    return Changes(
        other.model.name,
        _totals(other, inputs),
        [LayerChange(each.name, *comparison.by_layer(n)) for n, each in enumerate(neurons.hidden)],
        [
            NeuronChange(
                neurons.layers[owners[n]].name,
                n - neurons.columns[owners[n]].start,
                float(differences[n]),
                float(flips[n]),
            )
            for n in largest(comparison.weights)
        ],
        [InputChange(row, float(by_input[row])) for row in largest(by_input)],
    )
