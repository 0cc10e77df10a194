"""Which operations of a graph can go non-finite, and where a NaN could vanish unseen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isinf, isnan, prod

import numpy as np

from fuzzer.graph import intervals, rounding
from fuzzer.graph.bodies import can_fail
from fuzzer.graph.forms import HasForms
from fuzzer.graph.guards import Guard, find_guards, tests_its_own_branch
from fuzzer.graph.intervals import ANYTHING, Interval
from fuzzer.graph.kinds import RESULT, integer_range, kind_of, skips_nan
from fuzzer.graph.matrices import Spectral
from fuzzer.graph.records import CONDITIONS, Graph, Op, TensorInfo
from fuzzer.graph.regions import FullyMasked, Region, Tails, WholeRow, Zero
from fuzzer.graph.softmax import source
from fuzzer.graph.thresholds import thresholds_behind

_PROBES = np.linspace(-800, 800, 32001)  # Past where float64's exp overflows and underflows.
_NEAR_FLAT = np.linspace(0.8, 1.2, 2**20)
_COMBINING = {"sum", "mean", "norm", "log_sum", "linear", "reduce_max", "reduce_min", "max_pool"}
_COMBINING |= {"logsumexp", "product"}
_FEW_CASTS = 4
_OVERSHOOT = 1.1  # A runtime's own exp or sigmoid may saturate a little later than NumPy's.


@dataclass(frozen=True)
class Risk:
    """`op` has no finite result when `operand` enters `region`."""

    op: Op
    operand: str
    region: Region
    pre_activation: str
    """The tensor to push: the operand, or an earlier one if the operand saturates."""
    pre_activation_region: Region
    step: Op
    """The step in the body of `op` that reads the operand, or else `op` itself."""
    partners: tuple[str, ...] = ()
    """Other operands that must be in the region at the same place."""

    @property
    def wraps(self) -> bool:
        """Whether it is a cast to an integer, which fails with a wrong number and not a NaN."""
        return self.step.kind == "cast"


class Risks:
    def __init__(
        self,
        graph: Graph,
        info: Mapping[str, TensorInfo],
        gradients: bool,
        target: object = None,
        spans: Mapping[str, Interval] | None = None,
    ) -> None:
        """With the model's `target`, the errors of its own kernels can be aimed at. The
        `spans` of the inputs, by name, show whether float16 can hold them."""
        self._spans = {t: (spans or {}).get(name, ANYTHING) for name, t in graph.inputs.items()}
        self._target = target
        self.graph, self.info, self.gradients = graph, info, gradients
        self._steps = graph.opened
        self.guards = find_guards(graph)
        with np.errstate(all="ignore"):
            self.bounds = self._propagate_bounds()
            found = list(self._find_risks())
        self.risky = [risk for risk in found if not risk.step.is_condition]
        self._conditions = [risk for risk in found if risk.step.is_condition]

    def is_float(self, tensor: str) -> bool:
        """Whether a tensor can hold a NaN, as a complex one can too."""
        return tensor in self.info and (self.info[tensor].is_float or self.info[tensor].is_complex)

    @cached_property
    def pursued(self) -> list[list[Risk]]:
        """The risks and conditions that have a goal, with the turns of a loop together.

        A model that casts every result to float16 has goals of overflow for those instead.
        """
        groups: dict[object, list[Risk]] = {}
        has_many_casts = sum(risk.step.kind == "to_float16" for risk in self.risky) > _FEW_CASTS
        for risk in (*self.risky, *self._conditions, *self._emptying()):
            if not (has_many_casts and risk.step.kind == "to_float16"):
                groups.setdefault((risk.op, risk.step.layer, risk.step.kind), []).append(risk)
        return list(groups.values())

    def _emptying(self) -> Iterator[Risk]:
        """Aim to put a whole row on one side of the comparison that decides a mask, a count that
        is divided by, or a selection."""
        behind, info = thresholds_behind(self._steps, self.info), self.info
        ends = [(r.op, r.operand) for r in self.risky if isinstance(r.region, FullyMasked | Zero)]
        picks = (
            (op, t) for op in self.graph.active_ops if op.kind == "gather" for t in op.inputs[1:]
        )
        ends += [
            (op, tensor) for op, tensor in picks if tensor in info and info[tensor].dtype == bool
        ]
        for test, op in {test: op for op, t in ends for test in behind.get(t, ())}.items():
            operand, bound = test.inputs[0], info[test.inputs[1]].scalar or 0.0
            for kind, side in zip(CONDITIONS, (-1, 1), strict=True):
                region, step = (
                    WholeRow(bound, side),
                    replace(test, kind=kind, layer=test.outputs[0]),
                )
                if not isinf(bound) and region.touches(self.bounds[operand]):
                    yield Risk(op, operand, region, operand, region, step)

    def guards_of(self, risk: Risk) -> list[Guard]:
        """The conditions under which a risk's operand is read, and its result is used."""
        reached = (Guard(*each, False) for each in risk.step.when if each[0] in self.info)
        # A `where` discards a value but not its gradient.
        return [*reached, *(() if self.gradients else sorted(self.guards[risk.op]))]

    def is_masked(self, tensor: str) -> bool:
        """Whether a deliberate infinity can reach `tensor`."""
        return any(map(isinf, self.bounds.get(tensor, (0, 0))))

    def makes_mask(self, op: Op) -> bool:
        """Whether an operation is the log of a boolean, which is minus infinity on purpose."""
        operand = self.info.get(source(self._steps, op.inputs[0])) if op.kind == "log" else None
        return operand is not None and operand.dtype == bool

    def _carries_masks(self, op: Op) -> bool:
        """Whether a mask stays one.

        An infinity that is summed, or picked by the input, is a result.
        """
        picks = op.kind == "gather" and not self.graph.varying.isdisjoint(op.inputs[1:])
        return not picks and op.kind not in _COMBINING

    @cached_property
    def masks(self) -> dict[str, set[float]]:
        """The infinities that each tensor may hold on purpose."""
        masks = {name: set(filter(isinf, info.span or ())) for name, info in self.info.items()}
        for op in filter(self._carries_masks, self.graph.active_ops):
            held = {value for tensor in op.inputs for value in masks.get(tensor, ())}
            if held and op.kind in ("neg", "sub", "mul", "div", "abs", "square"):
                held = {-inf, inf}
            for tensor in filter(self.is_masked, op.outputs):
                masks[tensor] = held | ({-inf} if self.makes_mask(op) else set())
        return masks

    def may_hide_nan(self, op: Op) -> bool:
        is_cast = op.kind == "cast" and op.outputs[0] in self.info
        to_integer = is_cast and not self.is_float(op.outputs[0])
        hides = kind_of(op).nan == "may hide" or to_integer
        return hides and not skips_nan(op) and not tests_its_own_branch(self.graph, op)

    @cached_property
    def hiding_places(self) -> list[tuple[Op, str]]:
        """After each risky operation, the first that could swallow its NaN, and by what operand."""
        exposed = {tensor for risk in self.risky for tensor in risk.op.outputs if not risk.wraps}
        exposed |= {name for name, info in self.info.items() if info.span and isnan(info.span[0])}
        places = []
        for op in self.graph.active_ops:
            operands = [tensor for tensor in dict.fromkeys(op.inputs) if tensor in exposed]
            if operands and self.may_hide_nan(op):
                places += [(op, tensor) for tensor in operands if self.is_float(tensor)]
            elif operands or (op.kind in ("mul", "sub") and any(map(self.is_masked, op.inputs))):
                exposed.update(filter(self.is_float, op.outputs))
        return places

    def _propagate_bounds(self) -> dict[str, Interval]:
        """One interval per tensor, for any finite input. Only masks have infinite ends."""
        bounds = {name: self._rounded(name, ANYTHING, False) for name in self.graph.inputs.values()}
        for name, info in self.info.items():
            if info.span and not isnan(info.span[0]):
                bounds[name] = info.span
        for op in self._steps.active_ops:
            operands = [bounds.get(tensor) for tensor in op.inputs]
            masked = any(
                isinf(end) for known in operands if known for end in known
            ) or self.makes_mask(op)
            result = self._interval(op, operands)
            for position, tensor in enumerate(op.outputs):
                shared = position == 0 or op.kind == "slice"
                bounds[tensor] = self._rounded(tensor, result if shared else ANYTHING, masked)
        return bounds

    def _interval(self, op: Op, operands: list[Interval | None]) -> Interval:
        known = [interval or ANYTHING for interval in operands]
        if op.kind == "mul" and op.inputs[0] == op.inputs[1]:
            return intervals.square(known[0])
        if op.kind == "add" and len(known) > 2:  # In some order, its terms may cancel.
            return intervals.total(intervals.hull(*known))
        rule = kind_of(op).interval
        too_many_corners = kind_of(op).apply and len(known) > 8
        return self._as_computed(op, rule(*known)) if rule and not too_many_corners else ANYTHING

    def _as_computed(self, op: Op, exact: Interval) -> Interval:
        """Add the errors that a proof allows for, so that no search skips more than it proves."""
        operand, result = self.info.get(op.inputs[0]), self.info.get(op.outputs[0])
        if not (operand and result and result.is_float):
            return exact
        unit, tiny = float(result.limits.eps) / 2, float(result.limits.tiny)
        if op.kind == "sum" and operand.shape == result.shape:  # A running sum may start from 0.
            return intervals.hull(exact, (0, 0))
        if op.kind == "mean":
            terms = prod(operand.shape) // max(prod(result.shape), 1)
            error = rounding.Error(min(rounding.growth(terms + 2, unit) - 1, 0.5))
            return error.around(*exact)
        if op.kind in rounding.APPROXIMATED:
            return rounding.error_of(op.kind, unit, tiny).around(*exact)
        return exact

    def _rounded(self, tensor: str, interval: Interval, masked: bool) -> Interval:
        """The ends as the tensor's dtype holds them, so that a lost epsilon is lost here too."""
        if tensor in self.info and self.info[tensor].dtype == bool:
            return 0.0, 1.0
        if tensor in self.info and self.info[tensor].is_complex:
            return -(largest := float(self.info[tensor].limits.max)), largest
        if not self.is_float(tensor):
            low, high = np.clip(interval, -(2.0**64), 2.0**64)
            return float(np.floor(low)), float(np.ceil(high))
        info = self.info[tensor]
        ends = np.array(rounding.rounded_outward(*interval, info.dtype))
        ends[abs(ends) < float(info.limits.tiny)] = 0
        largest = inf if masked else float(info.limits.max)
        low, high = ends.clip(-largest, largest).tolist()
        return low, high

    def _find_risks(self) -> Iterator[Risk]:
        for op in self.graph.active_ops:
            for step in (op, *filter(can_fail, self.graph.body_of(op))):
                for slot, region in self._invalid(step):
                    operand = step.outputs[0] if slot == RESULT else step.inputs[slot]
                    if operand not in self.graph.varying or not region.touches(
                        self.bounds[operand]
                    ):
                        continue
                    if partners := self._partners(step):
                        if all(region.touches(self.bounds[each]) for each in partners):
                            yield Risk(op, operand, region, operand, region, step, partners)
                    else:
                        yield Risk(
                            op, operand, region, *self._pre_activation(operand, region), step
                        )

    def _invalid(self, op: Op) -> list[tuple[int, Region]]:
        if not (op.inputs and all(name in self.info for name in (*op.inputs, op.outputs[0]))):
            return []
        operands, result = [self.info[name] for name in op.inputs], self.info[op.outputs[0]]
        if op.kind == "cast" and operands[0].is_float and result.dtype.kind in "iu":
            return [(0, integer_range(result.dtype))]
        if op.kind == "abs" and operands[0].is_complex and self.gradients:
            return [(0, Zero())]
        invalid, is_float = kind_of(op).invalid, self.is_float(op.outputs[0])
        if not invalid or self.makes_mask(op) or not (is_float or op.is_condition):
            return []
        found = invalid(operands, self.gradients)
        if op.kind == "to_float16" and op.inputs[0] in self._spans:
            return [each for each in found if each[1].touches(self._spans[op.inputs[0]])]
        found = [each for each in found if _suits(each[1], operands[0].shape)]
        if not any(each.is_complex for each in operands):
            return found
        # A complex number has a logarithm and a root everywhere but at zero.
        poles = ((slot, Zero() if region == Tails(low=0) else region) for slot, region in found)
        return [(slot, region) for slot, region in poles if not isinstance(region, Tails)]

    def _partners(self, op: Op) -> tuple[str, ...]:
        """A phase or a magnitude fails only where both of its operands are zero."""
        if op.kind not in ("atan2", "hypot") or op.inputs[1] not in self.graph.varying:
            return ()
        return op.inputs[1:] if len({self.info[name].shape for name in op.inputs}) == 1 else ()

    def _pre_activation(self, operand: str, region: Region) -> tuple[str, Region]:
        """Look behind a sigmoid or the like, where the distance to failing is not flat."""
        chain = self._saturating_chain(operand)
        if not chain or not isinstance(region, Tails | Zero):
            return operand, region
        pre_activation = next(tensor for tensor in chain[0].inputs if tensor in self.graph.varying)
        values = _PROBES
        for op in chain:
            apply, dtype = kind_of(op).apply, self.info[op.outputs[0]].dtype
            assert apply
            operands = (
                values if t in self.graph.varying else self.info[t].scalar for t in op.inputs
            )
            values = apply(*operands).astype(dtype).astype(np.float64)
        margins = region.margins(values)
        valid, closest = np.flatnonzero(~(margins <= 0)), margins == margins.min()
        if len(valid) == len(_PROBES) and closest[[0, -1]].any() and not closest.all():
            flat = np.flatnonzero(~closest)[-1] + 1 if closest[-1] else closest.argmin() - 1
            if (at := self._overshoot(chain, region, float(_PROBES[flat]))) is not None:
                return pre_activation, Zero(at)
        if len(valid) in (0, len(_PROBES)) or valid[-1] - valid[0] >= len(valid):
            return operand, region

        def edge(position: int, outward: int) -> float:
            if not 0 <= position < len(_PROBES):
                return outward * inf
            return float(_PROBES[position] + outward * abs(_PROBES[position]) * (_OVERSHOOT - 1))

        return pre_activation, Tails(edge(valid[0] - 1, -1), edge(valid[-1] + 1, 1))

    def _overshoot(self, chain: list[Op], region: Region, flat: float) -> float | None:
        """A float at which the runtime's own curve passes its limit, and so fails the chain.

        Such floats are too few to be met by chance. They lie near where the curve goes `flat`.
        """
        if not isinstance(self._target, HasForms):
            return None
        first = next(self.info[t] for t in chain[0].inputs if t in self.graph.varying)
        values = points = (flat * _NEAR_FLAT).astype(first.dtype)
        try:
            for op in chain:
                values = self._target.native(op).run(
                    [
                        values if t in self.graph.varying else np.array(info.scalar, info.dtype)
                        for t, info in ((t, self.info[t]) for t in op.inputs)
                    ]
                )[0]
        except Exception:  # A runtime may refuse to run an operation alone, or at this size.
            return None
        return next(iter(points[region.margins(values.ravel()) <= 0].tolist()), None)

    def _saturating_chain(self, tensor: str) -> list[Op]:
        """The monotone functions of one tensor that lead to this, from the first to saturate."""
        chain: list[Op] = []
        start = 0
        while (op := self._steps.producers.get(tensor)) and kind_of(op).apply:
            if not all(name in self.info for name in op.inputs):
                break
            free = [name for name in op.inputs if self.info[name].scalar is None]
            if (
                len(free) != 1
                or free[0] not in self.graph.varying
                or not self.info[free[0]].is_float
            ):
                break
            chain.append(op)
            start = len(chain) if kind_of(op).saturates else start
            tensor = free[0]
        return chain[:start][::-1]


def _suits(region: Region, shape: tuple[int, ...]) -> bool:
    return not isinstance(region, Spectral) or (len(shape) > 1 and 0 not in shape)
