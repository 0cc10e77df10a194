"""Small stand-ins for large tensors, which a runtime can compute without handing those over.

A summary is asked for by its name, like any tensor. Each but the outline reduces the tensor's last
axis, so the batch stays wherever the runtime has it.
"""

from math import inf
from typing import NamedTuple

from mutators.device import Array, namespace

OUTLINE = "outline"
"""An empty array of the tensor's dtype, with its shape and then an axis of length 0."""
EXTREMES = "extremes"
"""The least and the greatest element. Both are NaN if any element is."""
LEAST_SIZE = "least size"
"""The least absolute value, or NaN if there is one."""
UNMASKED = "unmasked count"
"""How many elements are not minus infinity, in float32."""
_LENGTHS = {EXTREMES: 2, LEAST_SIZE: 1, UNMASKED: 1}
_JOINT = ") of "


class Summary(NamedTuple):
    kind: str
    tensor: str

    @classmethod
    def named(cls, name: str) -> "Summary | None":
        """Give the summary that `name` stands for, if it stands for one."""
        if not name.startswith("("):
            return None
        kind, _, tensor = name[1:].partition(_JOINT)
        return cls(kind, tensor) if kind == OUTLINE or kind in _LENGTHS else None

    @property
    def name(self) -> str:
        return f"({self.kind}{_JOINT}{self.tensor}"

    def shape(self, whole: tuple[int, ...]) -> tuple[int, ...]:
        return (*whole, 0) if self.kind == OUTLINE else (*whole[:-1], _LENGTHS[self.kind])

    def of(self, values: Array) -> Array:
        """Compute it from the whole tensor."""
        xp = namespace(values)
        if self.kind == OUTLINE:
            return xp.empty(self.shape(values.shape), dtype=values.dtype, device=values.device)
        if self.kind == UNMASKED:
            return xp.sum(xp.astype(values != -inf, xp.float32), axis=-1, keepdims=True)
        if self.kind == LEAST_SIZE:
            return xp.min(abs(values), axis=-1, keepdims=True)
        return xp.stack([xp.min(values, axis=-1), xp.max(values, axis=-1)], axis=-1)


def summarised(name: str) -> str:
    """Give the tensor behind a summary's name, and any other name as it is."""
    return summary.tensor if (summary := Summary.named(name)) else name
