"""Find a network's layers of neurons among its operations."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from fuzzer.graph import Op
from fuzzer.graph.kinds import kind_of
from fuzzer.graph.softmax import logits
from fuzzer.targets.model import Model

_ACTIVATION = re.compile(
    r"(leaky_?|p|r|thresholded_?)?relu(6|_n1_to_1)?|(quick_?|fast_?|s|c|g)?elu|silu|mish|erfc?"
    r"|(hard_?|log_?)?(sigmoid|swish|tanh)|logistic|softplus|softsign|atan|clip|max"
)
_SCALING = re.compile(r".*batch_?norm.*|dropout.*|(de)?quantize(linear)?|contiguous|clone")
_WEIGHTED = re.compile(r"linear|(qlinear|fused)?(conv|gemm|matmul).*|fully_connected.*|.*_conv.*")
_RECURRENT = re.compile(r".*(lstm|gru|rnn).*|(stateless)?while|scan|loop")
_UNROLLED_GATES = 6


@dataclass(frozen=True)
class Layer:
    name: str
    before: str
    after: str
    """The tensors on either side of the activation; one and the same if the runtime fuses them."""
    shape: tuple[int, ...]
    """Of one row, as (elements, channels, elements). A neuron is a channel, by its mean."""
    sources: tuple[int, ...] = ()
    """The numbers of the layers that feed it."""


def find_layers(model: Model) -> tuple[list[Layer], list[Layer]]:
    """The hidden layers in the order in which they run, and the output layers."""
    graph, wiring = model.graph, _Wiring(model)
    found = {layer.after: layer for layer in wiring.layers()}
    order = {tensor: number for number, op in enumerate(graph.ops) for tensor in op.outputs}
    hidden = sorted(found.values(), key=lambda layer: order[layer.after])
    ends = [t for t in logits(graph) if t in order and t in model.info and model.info[t].is_float]
    layers = _named_apart([*hidden, *(wiring.layer(tensor, tensor) for tensor in ends)])
    numbers = {layer.after: number for number, layer in enumerate(layers[: len(hidden)])}
    feeds: dict[str, frozenset[int]] = defaultdict(frozenset)
    for op in graph.active_ops:
        given = (frozenset([numbers[t]]) if t in numbers else feeds[t] for t in op.inputs)
        feeds |= dict.fromkeys(op.outputs, frozenset().union(*given))
    # Along a skip connection every earlier layer feeds a later one; the nearest two are kept.
    layers = [replace(each, sources=tuple(sorted(feeds[each.after]))[-2:]) for each in layers]
    return layers[: len(hidden)], layers[len(hidden) :]


class _Wiring:
    def __init__(self, model: Model) -> None:
        self._graph, self._info = graph, _ = model.graph, model.info
        self._channels_first = model.target.traits.layers_channels_first
        weighted = [op for op in graph.active_ops if _is(_WEIGHTED, op) or _is(_RECURRENT, op)]
        self._after_weights = graph.downstream(t for op in weighted for t in op.outputs)
        self._before_weights = {tensor for op in weighted for tensor in op.inputs}
        for op in reversed(graph.active_ops):
            if not self._before_weights.isdisjoint(op.outputs):
                self._before_weights.update(op.inputs)

    def layers(self) -> Iterator[Layer]:
        plain = defaultdict(list)
        for layer in self._activations():
            plain[layer.name].append(layer)
        loops = {op.layer for op in self._graph.active_ops if _is(_RECURRENT, op)}
        loops |= {name for name, each in plain.items() if name and self._are_gates(name, each)}
        for name, each in plain.items():
            yield from (layer for layer in each if name not in loops and self._is_hidden(layer))
        for name in loops:
            yield from self._states(name)

    def layer(self, before: str, after: str, channels_first: bool | None = None) -> Layer:
        shape = self._info[after].shape
        shape = (shape[1:] if shape[:1] == (1,) else shape) or (1,)
        if self._follows_convolution(before) if channels_first is None else channels_first:
            shape = 1, shape[0], prod(shape[1:])
        else:
            shape = prod(shape[:-1]), shape[-1], 1
        return Layer(self._graph.producers[after].layer, before, after, shape)

    def _is_hidden(self, layer: Layer) -> bool:
        return layer.after in self._after_weights and layer.after in self._before_weights

    def _activations(self) -> Iterator[Layer]:
        """Find the activations.

        An activation may be several operations, as GELU is. They are all the elementwise ones that
        follow from one tensor.
        """
        roots: dict[str, str] = {}
        chains: dict[str, list[Op]] = defaultdict(list)
        for op in self._graph.active_ops:
            if op.outputs[0] not in self._info:
                continue
            own = {roots.get(t, t) for t in op.inputs if t in self._graph.varying}
            if "+" in op.kind and not _is(_RECURRENT, op):
                yield self.layer(op.outputs[0], op.outputs[0])
            elif len(own) == 1 and self._is_elementwise(op, root := own.pop()):
                roots[op.outputs[0]] = root
                chains[root].append(op)
        for root, ops in chains.items():
            bends = [place for place, op in enumerate(ops, 1) if self._bends(op)]
            if not bends or not self._is_float(root):
                continue
            tensors = [root, *(op.outputs[0] for op in ops)]
            cuts = [
                place
                for place in range(len(tensors))
                if not any(set(tensors[:place]) & set(op.inputs) for op in ops[place:])
            ]
            first = max(place for place in cuts if place < bends[0])
            yield self.layer(tensors[first], tensors[min(p for p in cuts if p >= bends[-1])])

    def _bends(self, op: Op) -> bool:
        """Whether an operation is not linear. JAX writes a leaky ReLU as a choice by the sign."""
        return _is(_ACTIVATION, op) or (op.kind == "where" and op.inputs[0] in self._graph.varying)

    def _is_elementwise(self, op: Op, root: str) -> bool:
        is_same_size = (
            root in self._info and self._info[root].shape == self._info[op.outputs[0]].shape
        )
        return is_same_size and (
            kind_of(op).elementwise or _is(_ACTIVATION, op) or _is(_SCALING, op)
        )

    def _are_gates(self, name: str, layers: list[Layer]) -> bool:
        """Whether these are an unrolled loop, with a product and a like tanh at every turn."""
        kinds = {op.kind for op in self._graph.active_ops if op.layer == name}
        is_uniform = len({layer.shape for layer in layers}) <= 2
        return len(layers) >= _UNROLLED_GATES and is_uniform and kinds >= {"tanh", "linear"}

    def _states(self, name: str) -> Iterator[Layer]:
        """What a recurrent layer hands on: its last result that another layer reads."""
        graph, last = self._graph, None
        for op in (op for op in graph.active_ops if op.layer == name):
            for tensor in filter(self._is_float, reversed(op.outputs)):
                readers = graph.consumers.get(tensor, ())
                is_read = (
                    any(each.layer != name for each in readers) or tensor in graph.outputs.values()
                )
                last = tensor if is_read or (readers and not name and _is(_RECURRENT, op)) else last
        if last:
            layer, op = self.layer(last, last, channels_first=False), graph.producers[last]
            if op.kind in ("LSTM", "GRU", "RNN"):  # ONNX has an axis for the directions.
                width = layer.shape[1] * self._info[last].shape[-3]
                layer = replace(layer, shape=(prod(layer.shape) // width, width, 1))
            yield layer

    def _follows_convolution(self, tensor: str) -> bool:
        shape = self._info[tensor].shape
        while self._channels_first and (op := self._graph.producers.get(tensor)):
            constants = (t for t in op.inputs if t not in self._graph.varying and t in self._info)
            if _is(_WEIGHTED, op):
                made = self._info[op.outputs[0]].shape
                is_in_order = len(made) == len(shape) and made[:2] == shape[:2]
                return is_in_order and any(len(self._info[each].shape) > 2 for each in constants)
            tensor = next((t for t in op.inputs if t in self._graph.varying), "")
        return False

    def _is_float(self, tensor: str) -> bool:
        return tensor in self._info and self._info[tensor].is_float


def _is(pattern: re.Pattern[str], op: Op) -> bool:
    return bool(pattern.fullmatch(op.kind.lower()))


def _named_apart(layers: list[Layer]) -> list[Layer]:
    names = [layer.name or "layer" for layer in layers]
    return [
        replace(
            layer, name=f"{name} #{names[: n + 1].count(name)}" if names.count(name) > 1 else name
        )
        for n, (layer, name) in enumerate(zip(layers, names, strict=True))
    ]
