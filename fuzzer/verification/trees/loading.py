"""Read a model's trees, and refuse them unless they give what the library gives."""

from weakref import WeakKeyDictionary

import numpy as np

from fuzzer.errors import InputError
from fuzzer.properties.formula import TRUE
from fuzzer.properties.region import Region
from fuzzer.targets import Target
from fuzzer.targets.boosters.adapter import LightGbmTarget, XGBoostTarget
from fuzzer.targets.model import Model
from fuzzer.verification.points import random_rows
from fuzzer.verification.trees.agreement import require_agreement
from fuzzer.verification.trees.ensemble import LEAF, Ensemble
from fuzzer.verification.trees.feeding import through_casts, through_pairing
from fuzzer.verification.trees.read_lightgbm import read_lightgbm
from fuzzer.verification.trees.read_xgboost import read_xgboost
from mutators.domain import Domain

_ROWS_COMPARED = 1024
_READ: WeakKeyDictionary[Model, tuple[Domain, Ensemble]] = WeakKeyDictionary()


def load_ensemble(model: Model, region: Region) -> Ensemble:
    ensemble = _as_given(model, region)
    rows = np.vstack([rows_at_thresholds(ensemble, region, _ROWS_COMPARED), *ensemble.telling_rows])
    require_agreement(model, region, ensemble, rows, (ensemble.margins(rows), ensemble.error))
    return ensemble


def thresholds_of(model: Model, domain: Domain) -> dict[int, np.ndarray]:
    """By column: the last value left of each split. It is empty if no trees can be read."""
    try:
        nodes = _as_given(model, Region.of(domain)).nodes
    except InputError:
        return {}
    is_cut = (nodes.column != LEAF) & np.isfinite(nodes.threshold)
    columns, limits = nodes.column[is_cut], nodes.threshold[is_cut]
    return {column: np.unique(limits[columns == column]) for column in np.unique(columns).tolist()}


def sparse_doubt(ensemble: Ensemble, region: Region) -> str:
    """Why no proof is given, if the trees seem to be served a 0 as a missing value.

    XGBoost reads the absent entries of a sparse matrix so. Its splits on a flag then tell only
    whether the flag is there, and a proof about dense rows would find that it has no effect.
    """
    nodes = ensemble.nodes
    is_flag = region.whole & (region.low == 0) & (region.high == 1) & ~region.missing
    features = [f for space in region.domain.inputs for f in getattr(space, "features", ())]
    for column in np.flatnonzero(is_flag).tolist() if ensemble.dtype == "float32" else ():
        splits = np.flatnonzero(nodes.column == column)
        limits = np.unique(nodes.threshold[splits])
        if len(limits) != 1 or 0 <= limits[0] < 1 or splits[0] in nodes.categories:
            continue
        if (nodes.gap_goes_left[splits] == (limits[0] < 0)).all():
            name = features[column].name if column < len(features) else f"x[{column}]"
            return (
                f"the trees only ask whether {name!r} is missing, as after training on a sparse "
                "matrix, where each 0 is. Search the whole pipeline with `fuzz run`"
            )
    return ""


def _as_given(model: Model, region: Region) -> Ensemble:
    """Read the trees as they split the region's columns, before any conversion."""
    if model in _READ and _READ[model][0] is region.domain:
        return _READ[model][1]
    if model.target.environment["runtime"] == "onnxruntime":
        from fuzzer.verification.trees.through_onnx import onnx_ensemble

        ensemble = onnx_ensemble(model, region)
    elif model.pairing:
        ensemble = through_pairing(_read(model.target, region), model, region)
    else:
        ensemble = through_casts(_read(model.target, region), model, region)
    _READ[model] = region.domain, ensemble
    return ensemble


def _read(target: Target, region: Region) -> Ensemble:
    if isinstance(target, XGBoostTarget):
        return read_xgboost(target.booster, target.rounds)
    if isinstance(target, LightGbmTarget):
        return read_lightgbm(target.booster)
    if target.environment["runtime"] == "catboost":
        from fuzzer.verification.trees.read_catboost import read_catboost_target

        return read_catboost_target(target, region)
    from fuzzer.verification.pipelines.parts import Parts

    return Parts.of(target).ensemble(region)


def rows_at_thresholds(ensemble: Ensemble, region: Region, count: int) -> np.ndarray:
    """Each number is the last value on one side of a split, or the first on the other."""
    generator, nodes = np.random.default_rng(0), ensemble.nodes
    rows = random_rows(region, TRUE, count, generator)
    order = np.argsort(nodes.column.astype(np.int32), kind="stable")
    starts = np.searchsorted(nodes.column[order], np.arange(len(region.low) + 1))
    for column in np.flatnonzero(np.diff(starts)).tolist():
        values = nodes.threshold[
            generator.choice(order[starts[column] : starts[column + 1]], len(rows))
        ]
        with np.errstate(over="ignore"):
            values = np.where(
                generator.random(len(rows)) < 0.5, values, np.nextafter(values, np.inf)
            )
        if region.whole[column]:
            values = np.floor(values) + generator.integers(2, size=len(rows))
        is_valid = (values >= region.low[column]) & (values <= region.high[column])
        if column not in region.choices:
            np.copyto(rows[:, column], values, where=is_valid & ~np.isnan(rows[:, column]))
    return rows
