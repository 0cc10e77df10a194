"""Whether a proof about the written graph carries over to the graph that its runtime serves."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from fuzzer.errors import reason
from fuzzer.graph import Op, TensorInfo
from fuzzer.graph.forms import Optimises, Rewrite, Unsupported
from fuzzer.verification.trace import Trace, Values

_ROUNDINGS, _MOST_ROOM = 256, 2.0**-7
_NUDGES = 4


def rewritten(trace: Trace, ops: Collection[Op]) -> Iterator[tuple[Op, str]]:
    """List the operations for which it does not, each with a text that completes 'it ...'."""
    return objections(trace, rewrites_of(trace, ops))


def rewrites_of(trace: Trace, ops: Collection[Op]) -> list[Rewrite]:
    if not isinstance(trace.target, Optimises):
        return []
    try:
        return trace.target.rewrites(trace.graph, trace.values, ops)
    except Exception as error:
        raise Unsupported(f"is served as a graph that cannot be read: {reason(error)}") from error


def objections(trace: Trace, rewrites: Iterable[Rewrite]) -> Iterator[tuple[Op, str]]:
    for rewrite in rewrites:
        if why := _objection(trace, rewrite):
            why = f"is rewritten by its runtime's default session into {why}"
            yield from ((op, why) for op in rewrite.ops)


def _objection(trace: Trace, rewrite: Rewrite) -> str | None:
    if rewrite.unknown_kernel:
        return f"{rewrite.unknown_kernel}, whose rounding no rule covers"
    try:
        with np.errstate(all="ignore"):
            if not all(_agrees(rewrite, each) for each in _operands(trace, rewrite)):
                return "something that gives other values"
    except Exception:
        return "something that cannot be run by itself"
    return None


def _operands(trace: Trace, rewrite: Rewrite) -> Iterator[Values]:
    """A rewrite may rely on a ReLU before it, as one that folds zeros into a max pool does."""
    probes = trace.probes(rewrite.operands)
    for name in probes:
        if (producer := trace.graph.producers.get(name)) and producer.kind == "relu":
            probes[name] = np.maximum(probes[name], 0)
    return trace.each_probe(probes)


def _agrees(rewrite: Rewrite, operands: Values) -> bool:
    """Whether the served way matches the written one where that is finite, but for rounding."""
    written, served = rewrite.written(operands, None), rewrite.served(operands)
    if served.shape != written.shape:
        return False
    limits = TensorInfo(written.dtype, ()).limits
    share = min(float(limits.eps) * _ROUNDINGS, _MOST_ROOM)
    written = written.astype(np.float64)
    gaps, counts = np.abs(served - written), np.isfinite(written)
    room = share * np.abs(written).max(initial=0, where=counts) + float(limits.tiny)
    if (gaps <= room).all(where=counts):
        return True

    # Where terms cancel, the result's size says nothing of its error. Nudging each term does.
    def nudge(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f":
            return values
        return np.asarray(
            values * (1 + share * generator.uniform(-1, 1, values.shape)), values.dtype
        )

    generator = np.random.default_rng(0)
    for _ in range(_NUDGES):
        room = room + np.nan_to_num(abs(rewrite.written(operands, nudge) - written), nan=np.inf)
    return bool((gaps <= room).all(where=counts))
