"""Watch large tensors through summaries, which the runtime computes as it goes."""

from collections.abc import Iterable

from fuzzer.graph.summaries import Summary
from fuzzer.targets.model import Model
from fuzzer.targets.runner import Summarising
from mutators.device import Array, Batch

Need = tuple[str, str | None]
"""A tensor, and the kind of summary that would do in its place, if any would."""

_MANY_BYTES = 1 << 21
"""Of all that is watched for one input. Less is cheaper to fetch than to run again for slopes."""
_LARGE_BYTES, _LONG_AXIS = 1 << 15, 8


def names_for(model: Model, needs: Iterable[Need]) -> list[str]:
    """Name what to read for each need: a summary if that saves much, or else the tensor."""
    needs, target = list(needs), model.target
    tensors = [tensor for tensor, _ in needs]
    is_worthwhile = model.device.is_host and model.bytes_of(tensors) >= _MANY_BYTES
    if not (is_worthwhile and isinstance(target, Summarising)):
        return tensors
    whole = {tensor for tensor, kind in needs if not (kind and _is_reducible(model, tensor))}
    summaries = [Summary(kind or "", tensor) for tensor, kind in needs]
    return [
        s.tensor if s.tensor in whole or not target.summarises(s) else s.name for s in summaries
    ]


def whole_or_summary(tensors: Batch, tensor: str, kind: str | None) -> Array:
    """Give whichever of the two `names_for` chose."""
    return tensors[tensor if tensor in tensors or not kind else Summary(kind, tensor).name]


def _is_reducible(model: Model, tensor: str) -> bool:
    info = model.info[tensor]
    is_long = len(info.shape) > 1 and info.shape[-1] >= _LONG_AXIS
    is_large = model.bytes_of([tensor]) >= _LARGE_BYTES
    return is_long and is_large and info.is_float and tensor in model.graph.varying
