"""Follow a row of the domain to the model, which may get it cast, reordered or recoded."""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter

import numpy as np

from fuzzer.properties.region import Region
from fuzzer.targets import TakesObjects
from fuzzer.targets.model import Model
from fuzzer.verification.pipelines.chains import Chain
from fuzzer.verification.pipelines.features import Features
from fuzzer.verification.pipelines.splits import on_columns
from fuzzer.verification.points import plain_row
from fuzzer.verification.trees.ensemble import Ensemble, last_cast_below
from mutators.device import Batch


def through_casts(ensemble: Ensemble, model: Model, region: Region) -> Ensemble:
    """Move the thresholds of each column that the model is given in float32."""
    space, nodes = region.domain.inputs[0], ensemble.nodes
    features = getattr(space, "features", ()) if isinstance(model.target, TakesObjects) else ()
    single = {n for n, feature in enumerate(features) if feature.dtype == "float32"}
    single.update(range(space.size if space.dtype == "float32" else 0))
    if not (columns := [n for n in single - region.choices.keys() if not region.whole[n]]):
        return ensemble
    moved = np.where(
        np.isin(nodes.column, columns), last_cast_below(nodes.threshold), nodes.threshold
    )
    return replace(ensemble, nodes=replace(nodes, threshold=moved))


def through_pairing(ensemble: Ensemble, model: Model, region: Region) -> Ensemble:
    """Rewrite the splits of a model whose only input is made from another model's domain."""

    def fed(rows: np.ndarray) -> Batch:
        return paired(model, region, rows)

    ((name, columns),) = columns_behind(fed, region).items()
    chain = Chain(columns.ravel().clip(min=0).tolist(), itemgetter(name))
    return on_columns(ensemble, Features([chain], region, fed))


def paired(model: Model, region: Region, rows: np.ndarray) -> Batch:
    batch = region.batch(rows)
    return model.pairing.forward(batch) if model.pairing else batch


def columns_behind(fed: Callable[[np.ndarray], Batch], region: Region) -> dict[str, np.ndarray]:
    """For each element of each input, find the column whose change it shows, or -1."""
    usual = plain_row(region)
    tries = region.low, region.high, np.where(region.missing, np.nan, usual)
    is_changed = np.eye(len(usual), dtype=bool)
    rows = np.vstack([usual, *(np.where(is_changed, values, usual) for values in tries)])
    columns = {}
    for name, values in fed(rows).items():
        shows = (values[1:] != values[0]).reshape(len(tries), len(usual), *values.shape[1:]).any(0)
        columns[name] = np.where(shows.any(axis=0), shows.argmax(axis=0), -1)[None]
    return columns
