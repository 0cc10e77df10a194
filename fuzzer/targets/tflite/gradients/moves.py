"""The rules for TFLite's operators that only copy elements, or work with shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import MirrorPadMode

from fuzzer.gradients.moves import moved, padded, split
from fuzzer.gradients.tape import Value
from fuzzer.graph.forms import Unsupported
from fuzzer.targets.tflite.gradients.calls import Call, Rule, rule_of


def _reshape(call: Call, x: Value, shape: np.ndarray | None = None) -> Value:
    stated = call.get("newShape", ())
    return x.reshape(stated if shape is None or shape.ndim != 1 else shape)


def _squeeze(call: Call, x: Value) -> Value:
    return x.squeeze(tuple(call.get("squeezeDims", ())) or None)


def _slice(x: Value, starts: np.ndarray, sizes: np.ndarray) -> Value:
    ends = zip(starts.tolist(), sizes.tolist(), strict=True)
    return x[tuple(slice(start, start + size if size >= 0 else None) for start, size in ends)]


def _strided_slice(call: Call, x: Value, *ends: np.ndarray) -> Value:
    masks = [call[f"{name}Mask"] for name in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")]
    key: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(*(n.tolist() for n in ends), strict=True)):
        from_first, to_last, is_ellipsis, is_new, is_dropped = (m >> place & 1 for m in masks)
        stop += start if call["offset"] else 0
        span = slice(None if from_first else start, None if to_last else stop, step)
        key.append(... if is_ellipsis else None if is_new else start if is_dropped else span)
    return x[tuple(key)]


def _split(call: Call, axis: np.ndarray, x: Value) -> tuple[Value, ...]:
    count = call["numSplits"]
    return tuple(split(x, [x.shape[axis.item()] // count] * count, axis.item()))


def _split_by_lengths(x: Value, lengths: np.ndarray, axis: np.ndarray) -> tuple[Value, ...]:
    rest = x.shape[axis.item()] - lengths.clip(min=0).sum()
    return tuple(split(x, np.where(lengths < 0, rest, lengths).tolist(), axis.item()))


def _pack(call: Call, *parts: Value) -> Value:
    call.dismiss("valuesCount")
    return np.stack(parts, call["axis"])


def _unpack(call: Call, x: Value) -> tuple[Value, ...]:
    return tuple(np.take(x, place, call["axis"]) for place in range(call["num"]))


def _gather(call: Call, x: Value, places: np.ndarray) -> Value:
    axis, shared = call["axis"] % x.ndim, call["batchDims"]
    if not shared:
        return np.take(x, places, axis)
    if shared != axis:
        raise Unsupported("has axes between its batch and the one that it gathers from")
    return x[*np.indices(places.shape, sparse=True)[:shared], places]


def _select(condition: np.ndarray, yes: Value, no: Value) -> Value:
    """A condition of one axis picks whole rows."""
    return np.where(
        condition.reshape(*condition.shape, *[1] * (yes.ndim - condition.ndim)), yes, no
    )


def _updated(x: np.ndarray, update: np.ndarray, starts: np.ndarray) -> np.ndarray:
    x, starts = x.copy(), starts.clip(0, np.subtract(x.shape, update.shape))
    x[tuple(map(slice, starts, starts + update.shape))] = update
    return x


def _mirrored(call: Call, x: Value, widths: np.ndarray) -> Value:
    mode: Any = "reflect" if call["mode"] == MirrorPadMode.REFLECT else "symmetric"
    return moved(lambda values: np.pad(values[0], widths, mode), [x])


def _depth_to_space(call: Call, x: Value) -> Value:
    (rows, height, width, _), side = x.shape, call["blockSize"]
    x = x.reshape(rows, height, width, side, side, -1).swapaxes(2, 3)
    return x.reshape(rows, height * side, width * side, -1)


def _space_to_depth(call: Call, x: Value) -> Value:
    (rows, height, width, _), side = x.shape, call["blockSize"]
    x = x.reshape(rows, height // side, side, width // side, side, -1).swapaxes(2, 3)
    return x.reshape(rows, height // side, width // side, -1)


def _space_to_batch(x: Value, blocks: np.ndarray, widths: np.ndarray) -> Value:
    x, count = padded(x, [(0, 0), *widths.tolist(), (0, 0)]), len(blocks)
    lengths = x.shape[1:-1] // blocks
    x = x.reshape(len(x), *np.stack([lengths, blocks], 1).ravel(), x.shape[-1])
    x = np.moveaxis(x, range(2, 2 * count + 1, 2), range(count))
    return x.reshape(-1, *lengths, x.shape[-1])


def _batch_to_space(x: Value, blocks: np.ndarray, crops: np.ndarray) -> Value:
    lengths, count = x.shape[1:-1] * blocks, len(blocks)
    x = np.moveaxis(x.reshape(*blocks, -1, *x.shape[1:]), range(count), range(2, 2 * count + 1, 2))
    return x.reshape(len(x), *lengths, -1)[:, *map(slice, crops[:, 0], lengths - crops[:, 1])]


def _copying(move: Callable[..., np.ndarray]) -> Callable[..., Value]:
    return lambda *operands: moved(lambda values: move(*values), operands)


_PLAIN: dict[str, Callable[..., Value]] = {
    "EXPAND_DIMS": lambda x, axis: np.expand_dims(x, axis.item()),
    "TRANSPOSE": lambda x, axes: x.transpose(axes.tolist()),
    "BROADCAST_TO": lambda x, shape: np.broadcast_to(x, tuple(shape)),
    "BROADCAST_ARGS": lambda *shapes: np.array(np.broadcast_shapes(*map(tuple, shapes))),
    "FILL": lambda shape, value: np.broadcast_to(value, tuple(shape)),
    "TILE": _copying(np.tile),
    "SLICE": _slice,
    "REVERSE_V2": lambda x, axes: np.flip(x, tuple(axes)),
    "PAD": lambda x, widths: padded(x, widths.tolist()),
    "PADV2": lambda x, widths, fill: padded(x, widths.tolist(), fill.item()),
    "GATHER_ND": lambda x, places: x[tuple(np.moveaxis(places, -1, 0))],
    "EMBEDDING_LOOKUP": lambda places, table: table[places],
    "SELECT": _select,
    "SELECT_V2": np.where,
    "WHERE": np.argwhere,
    "DYNAMIC_UPDATE_SLICE": _copying(_updated),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "ZEROS_LIKE": np.zeros_like,
    "RANK": lambda x: np.array(x.ndim),
    "RANGE": lambda start, stop, step: np.arange(start, stop, step, dtype=start.dtype),
}
RULES: dict[str, Rule] = {name: rule_of(function) for name, function in _PLAIN.items()} | {
    "SHAPE": rule_of(lambda x: np.array(x.shape, int), "outType"),
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "CONCATENATION": lambda call, *parts: np.concatenate(parts, call["axis"]),
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": _split,
    "SPLIT_V": rule_of(_split_by_lengths, "numSplits"),
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "MIRROR_PAD": _mirrored,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
}
