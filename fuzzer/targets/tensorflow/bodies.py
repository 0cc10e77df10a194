"""The bodies of TensorFlow's loops and conditionals, copied beside them as a model is traced."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from fuzzer.graph.bodies import INSIDE, unrolled_turns
from fuzzer.targets.tensorflow import compat

When = tuple[tuple[Any, bool], ...]
_READS_ONLY = ("ReadVariableOp", "ResourceGather", "If", "While")


class Copy(NamedTuple):
    host: Any
    path: str
    """Its place in the body, which the turns of a loop share."""
    when: When


class Bodies:
    def __init__(self, operations: Sequence[Any], risky: Container[str]) -> None:
        """Open the `operations` whose bodies have any of the `risky` types."""
        graph, self._risky = tf.compat.v1.get_default_graph(), risky
        self.copies: dict[Any, Copy] = {}
        self._places: dict[Any, Copy] = {}
        self.branches: list[Any] = []
        for operation in operations:
            if self._may_fail(operation):
                start = len(graph.get_operations())
                self._open(operation, Copy(operation, operation.name, ()))
                for added in graph.get_operations()[start:]:
                    self.copies[added] = self._places.get(added) or Copy(operation, added.name, ())

    def _may_fail(self, operation: Any) -> bool:
        inner = [each for body in compat.bodies_of(operation) for each in body.get_operations()]
        return any(each.type in self._risky or self._may_fail(each) for each in inner)

    def _open(self, operation: Any, place: Copy) -> None:
        first, second = compat.bodies_of(operation)
        if operation.type.endswith("While"):
            self._loop(operation, first, second, place)
            return
        test, *arguments = operation.inputs
        self.branches.append(test)
        for body, held in ((first, True), (second, False)):
            self._copy(body, arguments, place, str(held), (test, held))

    def _loop(self, operation: Any, test: Any, body: Any, place: Copy) -> None:
        carried, most = list(operation.inputs), tf.get_static_value(operation.inputs[1])
        count = int(most) if most is not None and most >= 0 else None
        going = self._copy(test, carried, place, "test")
        for _ in range(unrolled_turns(len(body.get_operations()), count) if going else 0):
            alive = tf.reshape(going[0], [])
            if not (results := self._copy(body, carried, place, "body", (alive, True))):
                return
            going = [alive & tf.reshape(self._copy(test, results, place, "test")[0], [])]
            # Counters stop at the last turn, so that later turns read nothing out of bounds.
            carried = [
                tf.where(going[0], new, old) if new.dtype.is_integer else new
                for new, old in zip(results, carried, strict=True)
            ]

    def _copy(
        self, body: Any, arguments: Sequence[Any], place: Copy, part: str, *when: tuple[Any, bool]
    ) -> list[Any]:
        """Copy a function's operations, and give its results; none if it has side effects."""
        operations = body.get_operations()
        if any(each.op_def.is_stateful and each.type not in _READS_ONLY for each in operations):
            return []
        tensors = {own.ref(): given for own, given in zip(body.inputs, arguments, strict=True)}
        for number, original in enumerate(operations):
            if original.outputs and original.outputs[0].ref() not in tensors:
                copy = compat.copied(original, [tensors[each.ref()] for each in original.inputs])
                tensors |= {o.ref(): c for o, c in zip(original.outputs, copy.outputs, strict=True)}
                path = f"{place.path}{INSIDE}{part}:{number}"
                self._places[copy] = Copy(place.host, path, (*place.when, *when))
                if self._may_fail(original):
                    self._open(copy, self._places[copy])
        return [tensors[each.ref()] for each in body.outputs]
