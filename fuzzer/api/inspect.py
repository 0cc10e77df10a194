import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from fuzzer.criteria.layers import find_layers
from fuzzer.errors import InputError
from fuzzer.graph.forms import HasForms
from fuzzer.graph.kinds import kind_of
from fuzzer.graph.risks import Risks
from fuzzer.inputs import InputSpec
from fuzzer.inputs.domain import Limits
from fuzzer.inputs.draft import draft_spec
from fuzzer.loading.options import runtime_options, scaling_of
from fuzzer.loading.preparation import prepare, spare_parameters
from fuzzer.loading.processors import with_processor
from fuzzer.loading.source import Source
from fuzzer.options import takes
from fuzzer.options.analysis import InspectOptions
from fuzzer.oracles.choice import choose_oracles
from fuzzer.properties.region import Region
from fuzzer.reporting.drafts import drafted
from fuzzer.reporting.inspection import Inspection, Port, RiskyOperation
from fuzzer.targets import Target
from fuzzer.targets.model import Model
from fuzzer.targets.opaque import PythonCode
from fuzzer.targets.outputs import output_sizes
from mutators.domain import Domain, Feature, InputDomain, TableDomain, TextDomain

_MOST_LOWERED, _MOST_LOWERED_BYTES = 1 << 21, 1 << 25
_OPEN_LENGTH = 64  # Stands in for a length that the model leaves open.


@takes(InspectOptions)
def inspect(options: InspectOptions) -> Inspection:
    """Describe a model. `write_spec` drafts a spec from it and the seeds, in a new file."""
    seeds, write_spec = options.seeds, options.write_spec
    if write_spec is not None and Path(write_spec).exists():
        raise InputError(
            f"{write_spec} exists, and may hold your corrections. Choose another name."
        )
    if write_spec is not None and seeds is None:
        raise InputError("A spec's limits are drafted from real inputs. Give them with --seeds.")
    source = with_processor(Source.of(options.model), options.processor, seeds, scaling_of(options))
    target = source.open(replace(runtime_options(options, options.signature), opens_bodies=True))
    if seeds is None and options.spec is None:
        (loaded, domain), inputs = _on_made_up_row(target, source.name), list(target.inputs)
    else:
        ready = prepare(
            target,
            source.name,
            seeds=seeds,
            labels=options.labels,
            spec=options.spec,
            scaling=scaling_of(options),
            limits=Limits(must_vary=False, tries_unseen=True),
            withheld=() if write_spec is None else spare_parameters(source),
        )
        loaded, domain, inputs = ready.model, ready.domain, list(ready.seeds.inputs)
        if write_spec is not None:
            record = draft_spec(ready.domain, (port.name for port in _outputs(loaded)))
            with drafted(Path(write_spec)) as draft:
                draft.write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", "utf-8")

    graph, info = loaded.graph, loaded.info
    risky = {risk.op: risk for risk in Risks(graph, info, gradients=False).risky}
    can_fail = isinstance(target, PythonCode) or any(
        port.dtype.count("float") for port in _outputs(loaded)
    )
    return Inspection(
        model=source.name,
        environment=target.environment,
        inputs=list(map(_input_port, inputs)),
        outputs=_outputs(loaded),
        layers=[
            _port(loaded, name, tensor) for name, tensor in graph.layers.items() if tensor in info
        ],
        risky=[
            RiskyOperation(op.title, op.layer, kind_of(r.step).repair) for op, r in risky.items()
        ],
        batched=loaded.batched,
        supports={
            "run --objective nan": can_fail or bool(risky),
            "run --gradients": not target.traits.derives_gradients and loaded.has_gradients,
            "run --coverage LAYER": bool(graph.layers),
            "run --precision": target.traits.has_precisions,
            "coverage": bool(find_layers(loaded)[0]),
        },
        oracles=_oracles(loaded, domain),
    )


def _on_made_up_row(target: Target, name: str) -> tuple[Model, Domain]:
    if not target.inputs:
        raise InputError(f"{name} does not declare its inputs. Show them with --seeds or --spec.")
    spaces = []
    for spec in target.inputs:
        shape = tuple(length or _OPEN_LENGTH for length in spec.shape)
        features = tuple(Feature(each.name, labels=each.codes) for each in spec.features)
        space = (TextDomain if spec.is_text else InputDomain)(spec.name, shape, spec.dtype, 0, 1)
        spaces.append(TableDomain(**vars(space), features=features) if features else space)
    row = {space.name: np.zeros((1, *space.shape), space.dtype) for space in spaces}
    for spec in target.inputs:
        for column, feature in enumerate(spec.features):
            row[spec.name][0, column] = next(iter(feature.values), 0)
    with np.errstate(all="ignore"):
        return Model(target, row, name, Domain(spaces)), Domain(spaces)


def _oracles(model: Model, domain: Domain) -> list[str]:
    """Name the oracles that can read the model. A large network takes too long to try."""
    try:
        region = Region.of(domain)
        if isinstance(model.target, HasForms):
            from fuzzer.verification.networks.lowering import lower

            is_light = model.bytes_of(model.info) < _MOST_LOWERED_BYTES
            if is_light and model.activations < _MOST_LOWERED:
                lower(model, model.row, list(output_sizes(model)))
            return ["cert", "branch", "smt"]
        choose_oracles("smt", model).prepare(model, region)
    except InputError:
        return []
    return ["branch", "smt"]


def _input_port(spec: InputSpec) -> Port:
    features = {each.name: list(each.codes or each.values) for each in spec.features}
    port = Port(spec.name, spec.dtype, list(spec.shape), features)
    return replace(port, dtype="text", shape=[]) if spec.is_text else port


def _outputs(model: Model) -> list[Port]:
    return [_port(model, name, model.graph.outputs[name]) for name in output_sizes(model)]


def _port(model: Model, name: str, tensor: str) -> Port:
    info = model.info[tensor]
    return Port(
        name, info.dtype.name, list(info.shape[1:] if info.shape[:1] == (1,) else info.shape), {}
    )
