"""Follow a table's columns through the preprocessing that an exporter has written into a graph."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from fuzzer.targets.onnx.kernels import NodeKernel

CONSTANT, SEVERAL = -1, -2
"""In place of an element's column."""
STEPS, MONOTONE, WILD = range(3)
"""How an element follows its column between two turns: not at all, one way, or anyhow."""

_MOVERS = (
    "Concat Gather ArrayFeatureExtractor Reshape Flatten Squeeze Unsqueeze Slice Split Transpose"
)
_CURVES = "Identity Cast Scaler Imputer Add Sub Mul Div Where Neg Abs Log Sqrt Floor Round Clip"
_COMPARISONS = "Less LessOrEqual Greater GreaterOrEqual Equal"
_ENCODERS = "LabelEncoder CategoryMapper OneHotEncoder Binarizer IsNaN Not And Or"
_TURNING_AT_ZERO = "Div Abs Log Sqrt Imputer Binarizer"
_BOOL = onnx.TensorProto.BOOL
_KEYS = ("keys_", "cats_", "replaced_value_", "threshold")
"""How the attributes begin that list the values at which a node's result jumps."""


class Trail(NamedTuple):
    """For each element of a tensor, in a batch of one row."""

    columns: np.ndarray
    shapes: np.ndarray


class Turn(NamedTuple):
    """Values of one element of a tensor, at which what follows may jump or turn."""

    column: int
    tensor: str
    position: int
    values: list[Any]


class Lineage:
    def __init__(self, model: Any, columns: Mapping[str, np.ndarray]) -> None:
        """`columns` has the column of each element of each input."""
        self._model = model
        self.trails = {n: Trail(c, np.where(c < 0, STEPS, MONOTONE)) for n, c in columns.items()}
        self.turns: list[Turn] = []
        self.obstacles: dict[str, str] = {}
        """For each tensor that has no trail: the operation at which it was lost."""
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        for node in model.graph.node:
            names = list(filter(None, node.input))
            obstacle = next(filter(None, map(self.obstacles.get, names)), None)
            if obstacle or not self._follow(node, names):
                self.obstacles |= dict.fromkeys(node.output, obstacle or node.op_type)

    def _follow(self, node: Any, names: list[str]) -> bool:
        kind, is_known = node.op_type, node.domain in ("", "ai.onnx", "ai.onnx.ml")
        is_elementwise = kind in f"{_CURVES} {_COMPARISONS} {_ENCODERS}".split()
        if not (is_known and (is_elementwise or kind in f"{_MOVERS} Constant ArgMax".split())):
            return False
        if all(name in self.constants for name in names):
            values = self._run(node, [self.constants[name] for name in names])
            self.constants.update(zip(node.output, values, strict=True))
        elif is_elementwise:
            self.trails[node.output[0]] = self._elementwise(node, names)
        elif kind == "ArgMax":
            self.trails[node.output[0]] = self._position(node)
        else:
            return self._move(node, names)
        return True

    def _move(self, node: Any, names: list[str]) -> bool:
        """Run the node on the numbers of the elements."""
        count = len(names) if node.op_type == "Concat" else 1
        if not all(name in self.constants for name in names[count:]):
            return False
        trails = list(map(self._trail, names[:count]))
        starts = np.cumsum([0, *(each.columns.size for each in trails)])
        numbers = [
            np.arange(start, start + each.columns.size).reshape(each.columns.shape)
            for start, each in zip(starts, trails, strict=False)
        ]
        moved = self._run(node, [*numbers, *(self.constants[name] for name in names[count:])])
        whole = [np.concatenate(each, axis=None) for each in zip(*trails, strict=True)]
        for name, picks in zip(node.output, moved, strict=True):
            self.trails[name] = Trail(*(each[picks] for each in whole))
        return True

    def _elementwise(self, node: Any, names: list[str]) -> Trail:
        kind, attributes = node.op_type, attributes_of(node)
        trails = list(map(self._trail, names))
        columns, shapes = (
            np.stack(np.broadcast_arrays(*each)) for each in zip(*trails, strict=True)
        )
        trail = _merged(columns, shapes, 0)
        keys = [k for name, v in attributes.items() if name.startswith(_KEYS) for k in np.ravel(v)]
        keys += [0] * (kind in _TURNING_AT_ZERO.split() or attributes.get("to") == _BOOL)
        limits = [self.constants[name] for name in names if name in self.constants]
        is_comparison = kind in _COMPARISONS.split()
        if is_comparison:
            keys += [each for limit in limits for each in limit.ravel()]
        self._turn(names, [np.asarray(key).item() for key in keys])
        is_stepped = kind in _ENCODERS.split() or (is_comparison and limits)
        is_stepped = is_stepped or (kind == "Mul" and limits and not limits[0].any())
        is_cut = any(name.endswith("int64s") for name in attributes) and kind == "OneHotEncoder"
        if is_cut:  # It drops a float's fraction, so a category lasts until the next whole number.
            self._turn(names, [int(key) + side for key in keys for side in (-1, 1)])
        if is_stepped:
            trail = trail._replace(shapes=np.where(trail.shapes == WILD, WILD, STEPS))
        elif is_comparison:
            trail = trail._replace(shapes=np.where(trail.shapes == STEPS, STEPS, WILD))
        if kind == "OneHotEncoder":
            return Trail(*(each[..., None].repeat(len(keys), -1) for each in trail))
        return trail

    def _position(self, node: Any) -> Trail:
        attributes = attributes_of(node)
        axis = attributes.get("axis", 0)
        columns, shapes = _merged(*self.trails[node.input[0]], axis)
        trail = Trail(columns, np.where(shapes == STEPS, STEPS, WILD))
        kept = (np.expand_dims(each, axis) for each in trail)
        return Trail(*kept) if attributes.get("keepdims", 1) else trail

    def _turn(self, names: Sequence[str], values: list[Any]) -> None:
        for name in names if values else ():
            columns = self._trail(name).columns.ravel().tolist()
            self.turns += [Turn(c, name, n, values) for n, c in enumerate(columns) if c >= 0]

    def _trail(self, name: str) -> Trail:
        if name not in self.constants:
            return self.trails[name]
        shape = self.constants[name].shape
        return Trail(np.full(shape, CONSTANT), np.full(shape, STEPS))

    def _run(self, node: Any, operands: list[np.ndarray]) -> Sequence[np.ndarray]:
        return NodeKernel(node, self._model, ["CPUExecutionProvider"])(operands)


def attributes_of(node: Any) -> dict[str, Any]:
    """A node's attributes, with each tensor as an array and each string decoded."""

    def read(attribute: Any) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.TENSOR:
            return onnx.numpy_helper.to_array(value)
        if attribute.type == attribute.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if attribute.type == attribute.STRING else value

    return {attribute.name: read(attribute) for attribute in node.attribute}


def _merged(columns: np.ndarray, shapes: np.ndarray, axis: int) -> Trail:
    """Combine operands. The result is monotone if only one of them moves between turns."""
    column = columns.max(axis)
    are_alike = (columns == np.expand_dims(column, axis)) | (columns == CONSTANT)
    return Trail(np.where(are_alike.all(axis), column, SEVERAL), shapes.sum(axis).clip(max=WILD))
