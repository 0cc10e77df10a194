"""Whether a proof about the written graph carries over to the graph that its runtime serves."""

from collections.abc import Collection, Iterator

import numpy as np

from fuzzer.errors import reason
from fuzzer.graph import Op, TensorInfo
from fuzzer.graph.forms import Optimises, Rewrite, Unsupported
from fuzzer.verify.trace import Trace, Values

_SERVED_ROUNDINGS, _NUDGES = 256, 4


def rewritten(trace: Trace, ops: Collection[Op]) -> Iterator[tuple[Op, str]]:
    """Those of the operations for which it does not, each with a text that completes 'it ...'."""
    if not isinstance(trace.target, Optimises):
        return
    try:
        rewrites = trace.target.rewrites(trace.graph, trace.values, ops)
    except Exception as error:
        raise Unsupported(f"is served as a graph that cannot be read: {reason(error)}") from error
    for rewrite in rewrites:
        if rewrite.unknown_kernel:
            why = f"into {rewrite.unknown_kernel}, whose rounding no rule covers"
        elif not _agrees(trace, rewrite):
            why = "into something that gives other values"
        else:
            continue
        why = f"is rewritten by its runtime's default session {why}"
        yield from ((op, why) for op in rewrite.ops)


@np.errstate(all="ignore")
def _agrees(trace: Trace, rewrite: Rewrite) -> bool:
    try:
        for operands in trace.each_probe(trace.probes(rewrite.operands)):
            written = trace.run(rewrite.ops, operands)[rewrite.result]
            served = rewrite.run(operands)
            if served.shape != written.shape:
                return False
            if not _is_close(trace, rewrite, operands, written, served):
                return False
    except Exception:  # A runtime may fail to run an operation alone.
        return False
    return True


def _is_close(
    trace: Trace, rewrite: Rewrite, operands: Values, written: np.ndarray, served: np.ndarray
) -> bool:
    """Where the written way is finite, and but for what a few roundings can do to it."""
    info = TensorInfo(written.dtype, ())
    unit = min(float(info.limits.eps) * _SERVED_ROUNDINGS, 2.0**-7)
    written, served = written.astype(np.float64), served.astype(np.float64)
    counts = np.isfinite(written)
    room = unit * np.abs(written).max(initial=0, where=counts) + float(info.limits.tiny)
    generator = None
    for _ in range(_NUDGES):
        if (np.abs(served - written) <= room).all(where=counts):
            return True
        # Where terms cancel, the result's size says nothing. Nudging each term shows more.
        generator, found = generator or np.random.default_rng(0), dict(operands)
        for op in rewrite.ops:
            given = {name: found.get(name, trace.values[name]) for name in op.inputs}
            for name, each in given.items():
                if each.dtype.kind == "f" and (name in found or each.size > 1):
                    factors = 1 + unit * generator.uniform(-1, 1, each.shape)
                    given[name] = np.asarray(each * factors, each.dtype)
            found |= trace.run([op], given)
        room = room + np.nan_to_num(np.abs(found[rewrite.result] - written), nan=np.inf)
    return bool((np.abs(served - written) <= room).all(where=counts))
