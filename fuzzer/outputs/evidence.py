"""What a model's graph, and its answers to some seeds, show about each of its outputs."""

import re
from dataclasses import dataclass
from math import prod

import numpy as np

from fuzzer.graph import Graph
from fuzzer.graph.softmax import logits
from fuzzer.outputs.heads import real_parts
from fuzzer.targets import LOGITS
from fuzzer.targets.model import Model
from mutators.device import Batch, flat

_PASSES_ON = re.compile("identity|reshape|cast|to_float16|(De)?[Qq]uantize(Linear)?")
_IS_RAW = re.compile(r"linear|add|relu|Fully_Connected(\+Relu)?|Add")
_LARGE_MAP = 1 << 12


@dataclass(frozen=True)
class Evidence:
    name: str
    shape: tuple[int, ...]
    values: np.ndarray
    """A flat row for each seed."""
    logits: str | None
    """The tensor before a final softmax or sigmoid."""
    before: np.ndarray | None
    """The values of `logits`."""
    is_squashed: bool
    """Whether it ends in a softmax or a sigmoid, even if its `logits` are too many to read."""
    is_raw: bool
    """Whether the model says, or its last operation shows, that these are no probabilities."""
    last_layer: str
    is_complex: bool
    """If so, each number is read as its real and its imaginary part."""

    @classmethod
    def of(cls, model: Model, name: str, sample: Batch) -> "Evidence":
        """Gather the evidence on one output. `sample` holds the `evidence_tensors` in NumPy."""
        graph, tensor = model.graph, logits_of(model, name)
        is_squashed, tensor = bool(tensor), tensor if tensor in sample else None
        last = graph.producers.get(graph.outputs[name])
        layer = last.layer.split("/")[-1] if last else ""
        while last and _PASSES_ON.fullmatch(last.kind):
            last = graph.producers.get(last.inputs[0])
        is_raw = bool(last and _IS_RAW.fullmatch(last.kind))
        is_complex = np.iscomplexobj(sample[name])
        return cls(
            name,
            (*model.row_shape(name), 2) if is_complex else model.row_shape(name),
            flat(real_parts(sample[name], np)),
            tensor,
            flat(sample[tensor]) if tensor else None,
            is_squashed,
            is_raw or model.target.traits.score_form == LOGITS,
            layer,
            is_complex,
        )

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def are_shares(self) -> bool:
        if self.is_raw or not self.is_float:
            return False
        return not ((self.values < -1e-4).any() or (self.values > 1.0001).any())

    @property
    def is_sigmoid(self) -> bool:
        if self.before is None:
            return False
        with np.errstate(over="ignore"):
            return not (abs(1 / (1 + np.exp(-self.before)) - self.values) > 0.02).any()

    @property
    def sums_to_one(self) -> bool:
        return self.are_shares and not (abs(self.values.sum(axis=1) - 1) > 0.1).any()


def evidence_tensors(model: Model) -> list[str]:
    """Give the outputs, each followed by its logits if it has any and is no large map."""

    def inner(name: str) -> str | None:
        shape = model.row_shape(name)
        is_large_map = prod(shape) > max((_LARGE_MAP, *shape))
        return None if is_large_map else logits_of(model, name)

    return [tensor for name in model.outputs for tensor in (name, inner(name)) if tensor]


def logits_of(model: Model, name: str) -> str | None:
    graph = model.graph
    tensor = logits(Graph(graph.ops, graph.inputs, {name: graph.outputs[name]}))[0]
    own, output = (model.info.get(each) for each in (tensor, graph.outputs[name]))
    is_usable = own and output and np.prod(own.shape) == np.prod(output.shape)
    return tensor if is_usable and tensor != graph.outputs[name] else None
