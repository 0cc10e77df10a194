"""Ways to ask for a proof, and to hold it against the real runtime."""

import numpy as np

from fuzzer.graph.risks import Risks
from fuzzer.properties.region import Region
from fuzzer.targets import Options
from fuzzer.targets.model import Model
from fuzzer.targets.opening import open_target
from fuzzer.verification.finite import FinitenessProver
from mutators.domain import Domain, InputDomain


def prepared(model, seeds, low, high, **options):
    """The model and its domain. Any input after the first is zero in the seeds."""
    target = open_target(
        model, Options(trust=True, threads=1 if str(model).endswith(".onnx") else None)
    )
    first, *others = target.inputs or [None]
    batch = {first.name if first else "x": seeds}
    batch |= {spec.name: np.zeros((len(seeds), *spec.shape), spec.dtype) for spec in others}
    domain = Domain(
        [InputDomain(n, v.shape[1:], v.dtype.name, low, high, **options) for n, v in batch.items()]
    )
    return Model(target, batch, "model", domain), batch, domain


def points(low, high, shape, count=512, dtype="f"):
    """Uniform rows, corners, constant rows, and rows of the values that tend to break things."""
    generator, size = np.random.default_rng(0), (count // 4, *shape)
    special = np.clip([low, high, 0, 1, -1, 1e-30, -1e-30, 1e-40, 1e-20], low, high)
    constant = np.resize([*special, *np.linspace(low, high, 23)], count // 4)
    rows = [
        generator.uniform(low, high, size),
        generator.choice([low, high], size),
        generator.choice(special, size),
        np.broadcast_to(constant.reshape(-1, *[1] * len(shape)), size),
    ]
    return np.concatenate(rows).astype(dtype)


def proof(model, low, high, shape=(4,), dtype="f", count=512):
    """The result for a box, once no sample has contradicted it."""
    rows = points(low, high, shape, count, dtype)
    loaded, seeds, domain = prepared(model, rows[:3], low, high)
    risks = Risks(loaded.graph, loaded.info, gradients=False)
    prover, region = FinitenessProver(loaded, seeds), Region.of(domain)
    result, bounds = prover.over(region, risks), prover.bounds(region)
    for op, label in loaded.graph.labels.items():
        if result.reason.startswith(f"{label} may fail") and op.inputs[-1] in loaded.graph.varying:
            assert op in {risk.op for risk in risks.risky}, "The search skips what is not proved."
    batch = {name: np.resize(v, (len(rows), *v.shape[1:])) for name, v in seeds.items()}
    batch[next(iter(batch))] = rows
    safe = [op.outputs[0] for op in result.safe]
    for name, values in loaded.run(batch, safe, as_written=True).items() if safe else ():
        least, most = (end.ravel() for end in bounds[name])
        elements = values.reshape(len(rows), -1)
        assert (np.isfinite(elements) & (least <= elements) & (elements <= most)).all(), name
    if result.is_finite:
        assert all(np.isfinite(y).all() for y in loaded.run(batch, loaded.graph.outputs).values())
    return result
