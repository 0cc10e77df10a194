"""Read an ONNX file's trees through its preprocessing, as splits on a table's columns."""

from functools import cache, partial
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.targets.onnx.lineage import SEVERAL, WILD, Lineage
from fuzzer.verification.pipelines.chains import Chain, breaks_at
from fuzzer.verification.pipelines.features import Features
from fuzzer.verification.pipelines.splits import on_columns
from fuzzer.verification.points import plain_row
from fuzzer.verification.trees.ensemble import Ensemble
from fuzzer.verification.trees.feeding import columns_behind, paired
from fuzzer.verification.trees.read_onnx import read_onnx, tree_node
from mutators.device import Batch


def onnx_ensemble(model: Model, region: Region) -> Ensemble:
    target: Any = model.target
    tensor = tree_node(target.model).input[0]

    def fed(rows: np.ndarray) -> Batch:
        return target.feed(paired(model, region, rows))

    @cache
    def tapped(name: str) -> Any:
        return partial(_tapped, target, name, model.batched)

    with as_input_error(f"{model.name} cannot be given every valid input", "Narrow the spec."):
        columns = columns_behind(fed, region)
    lineage = Lineage(target.model, columns)
    _require_columnwise(lineage, tensor, region)
    breaks = [
        each
        for turn in lineage.turns
        for each in breaks_at(turn.column, tapped(turn.tensor), turn.position, turn.values)
    ]
    sources = lineage.trails[tensor].columns.ravel().clip(min=0).tolist()
    chain = Chain(sources, tapped(tensor), breaks)
    takes_doubles = chain.transform(fed(plain_row(region)[None])).dtype == np.float64
    ensemble = read_onnx(target.model, lineage.constants, takes_doubles)
    return on_columns(ensemble, Features([chain], region, fed))


def _tapped(target: Any, name: str, is_batched: bool, fed: Batch) -> np.ndarray:
    count = len(next(iter(fed.values())))
    rows = ({key: values[n : n + 1] for key, values in fed.items()} for n in range(count))
    parts = [target.tap(each, name) for each in ([fed] if is_batched else rows)]
    return np.concatenate(parts).reshape(count, -1)


def _require_columnwise(lineage: Lineage, tensor: str, region: Region) -> None:
    """Refuse features that cannot be tabulated. Any function of one category can be."""
    if tensor not in lineage.trails:
        what = f"the operation {lineage.obstacles.get(tensor, 'Constant')} before the trees"
    elif ((trail := lineage.trails[tensor]).columns == SEVERAL).any():
        what = "a feature that the graph computes from several columns"
    elif set(trail.columns[trail.shapes == WILD].tolist()) - region.choices.keys():
        what = "a feature of the graph that may both rise and fall with its column"
    else:
        return
    raise InputError(f"No proof covers {what}. Search the model with `fuzz run`.")
