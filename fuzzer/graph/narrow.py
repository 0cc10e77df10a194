"""Where a float16 model can overflow, and where it holds masks that are about to."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from fuzzer.graph.kinds import KINDS, kind_of
from fuzzer.graph.records import Op, TensorInfo
from fuzzer.graph.risks import Risks
from fuzzer.graph.softmax import source

LARGEST = float(np.finfo(np.float16).max)
OVERFLOWS_AT = 65520.0

_GROWING = frozenset(
    "linear add sub mul square squared_difference pow sum norm product to_float16".split()  # noqa: SIM905
)
_CARRYING = frozenset(
    "identity cast to_float16 reshape slice gather concat where add sub mul".split()  # noqa: SIM905
)
_SATURATING = ("sigmoid", "tanh", "compare", "is_finite", "shape")
_MASK_SIZED = LARGEST / 4


def has_float16(info: Mapping[str, TensorInfo], besides: Collection[str] = ()) -> bool:
    return any(each.dtype == np.float16 for name, each in info.items() if name not in besides)


class Narrow:
    def __init__(self, risks: Risks) -> None:
        self._risks, self._graph, self._info = risks, risks.graph.opened, risks.info

    @cached_property
    def growing(self) -> list[str]:
        """The float16 results that may overflow, in order. Masks and exponentials are not among
        them, as their infinities usually end well."""
        return [
            result
            for op in self._graph.active_ops
            if self._is_narrow(result := op.outputs[0])
            and (op.kind in _GROWING or op.kind not in KINDS)
            and max(map(abs, self._risks.bounds[result])) >= LARGEST
            and not self._holds_mask(result)
            and not self._is_exponential(result)
        ]

    def can_do_harm(self, tensor: str) -> bool:
        """Whether anything reads a tensor that tells infinity from a large number."""
        readers = self._graph.consumers[tensor]
        return any(reader.kind not in _SATURATING for reader in readers)

    @cached_property
    def finite_masks(self) -> set[str]:
        """The tensors that hold a constant so far below zero that a sum with it can overflow."""
        if not has_float16(self._info):
            return set()
        spans = ((name, info.span) for name, info in self._info.items() if info.span)
        masks = [name for name, span in spans if -LARGEST <= span[0] <= -_MASK_SIZED]
        return self._graph.downstream(masks, lambda op: op.kind in _CARRYING)

    @cached_property
    def mask_sums(self) -> list[Op]:
        """The operations that add such a mask to the operand of a softmax."""
        graph = self._risks.graph
        softmaxes = (op for op in graph.active_ops if op.kind in ("softmax", "log_softmax"))
        sums = (graph.producers.get(source(graph, op.inputs[0])) for op in softmaxes)
        return [
            op
            for op in dict.fromkeys(sums)
            if op and op.kind == "add" and len(op.inputs) == 2
            if op.outputs[0] in self.finite_masks and op.outputs[0] in graph.varying
        ]

    def _holds_mask(self, tensor: str) -> bool:
        risks, is_inner = self._risks, tensor not in self._risks.graph.producers
        is_infinite = risks.is_masked(tensor) if is_inner else bool(risks.masks[tensor])
        return is_infinite or tensor in self.finite_masks

    def _is_narrow(self, tensor: str) -> bool:
        return tensor in self._info and self._info[tensor].dtype == np.float16

    def _is_exponential(self, tensor: str) -> bool:
        """Whether a tensor is an exponential, scaled or shifted, as in 1 / (1 + exp(x))."""
        while (op := self._graph.producers.get(tensor)) and kind_of(op).elementwise:
            if op.kind in ("exp", "expm1"):
                return True
            operands = self._graph.varying.intersection(op.inputs)
            if len(operands) != 1:
                break
            (tensor,) = operands
        return False
