"""Hold both provers' bounds against a runtime that they have no part in."""

import os
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
import onnxruntime

from fuzzer.graph.risks import Risks
from fuzzer.properties.region import Region
from fuzzer.targets import Options
from fuzzer.targets.model import Model
from fuzzer.targets.opening import open_target
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.finite import FinitenessProver
from fuzzer.verification.networks.attack import least_margins
from fuzzer.verification.networks.bounds import Bounder
from fuzzer.verification.networks.lowering import lower
from fuzzer.verification.networks.network import ZERO, Rows
from fuzzer.verification.networks.regions import Regions
from mutators.domain import Domain, InputDomain

SWEEP = int(os.environ.get("FUZZ_SWEEP", "1"))
"""Multiplies the number of random models."""


def onnx_runtime(path):
    """Its default session, as a function from one input to the outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    names, first = [each.name for each in session.get_outputs()], session.get_inputs()[0].name
    return lambda x: dict(zip(names, session.run(None, {first: x}), strict=True))


@dataclass
class Subject:
    """A model, a box around one input, and the call that a user makes."""

    source: object
    x: np.ndarray
    """A batch of one."""
    run: object
    radius: float = 0.5

    @cached_property
    def model(self):
        is_file = str(self.source).endswith(".onnx")
        target = open_target(self.source, Options(trust=True, threads=1 if is_file else None))
        spec = next(iter(target.inputs), None)
        self.seeds = {spec.name if spec else "x": self.x}
        space = InputDomain(*self.seeds, self.x.shape[1:], self.x.dtype.name, -1e30, 1e30)
        self.domain = Domain([space])
        return Model(target, self.seeds, "model", self.domain)

    @cached_property
    def corners(self):
        """The lowest, the highest, two others, and the centre."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (5, self.x.size))
        signs[0], signs[1], signs[-1] = -1, 1, 0
        points = self.x.ravel() + self.radius * signs
        if self.x.dtype == np.float64:  # A claim's region is widened to cover such a cast.
            points = points.astype("f")
        if self.x.dtype.kind != "f":
            limits = np.iinfo(self.x.dtype) if self.x.dtype != bool else np.iinfo("u1")
            points = points.clip(max(limits.min, -(2**52)), min(limits.max, 2**52))
        return points.astype(self.x.dtype).astype(float)

    def real(self, points, name):
        found = (self.run(point.astype(self.x.dtype).reshape(self.x.shape)) for point in points)
        return np.array([np.ravel(each[name]) for each in found], float)

    def check_network(self, names):
        """Raises `InputError` for a refusal. Bounds must be sound, and tight at a point."""
        lowered = lower(self.model, self.seeds, names)
        bounder, box = Bounder(lowered.network), Regions.boxes(*self.corners[:2])
        for name, neurons in lowered.outputs.items():
            points = np.vstack([self.corners, self._attacked(lowered.network, box, neurons)])
            real = self.real(points, name)
            for regions in box, Regions.boxes(points, points):
                low, high = bounder.enclose(regions, neurons)
                if name in lowered.softmaxed:
                    low, high = _softmax_bounds(low, high, lowered.softmaxed[name])
                assert ((low <= real) & (real <= high)).all(), f"{name} leaves its linear bounds"
            if name not in lowered.softmaxed:
                assert (high - low).max() < 0.02 * (1 + abs(real).max()), f"{name} is loose"

    def check_intervals(self):
        """Gives the outputs that were bounded, and why the model is not proved finite."""
        prover = FinitenessProver(self.model, self.seeds)
        whole, bounded = Region.of(self.domain), set(self.model.graph.outputs)
        for low, high, points in (
            (*self.corners[:2], self.corners),
            (*self.corners[[2, 2]], self.corners[[2]]),
        ):
            known = prover.bounds(whole.within(low, high))
            for name, tensor in self.model.graph.outputs.items():
                if tensor not in known or np.isnan(known[tensor].low).all():
                    bounded.discard(name)
                    continue
                real, (least, most) = self.real(points, name), (e.ravel() for e in known[tensor])
                is_inside = (least <= real) & (real <= most)
                assert (is_inside | np.isnan(least)).all(), f"{name} leaves its intervals"
        risks = Risks(self.model.graph, self.model.info, gradients=False)
        result = prover.over(whole.within(*self.corners[:2]), risks)
        assert result.refutation is None
        return bounded, result.reason

    def check_both(self):
        self.check_network(["body", "head"])
        assert self.check_intervals() == ({"body", "head"}, "")

    def _attacked(self, network, box, neurons):
        """The points at which a few outputs are least and greatest."""
        both = np.stack([np.resize(neurons[::-3], 3), np.full(3, ZERO)])
        rows, generator = Rows.of(0, both, both[::-1]), np.random.default_rng(0)
        points, _ = least_margins(network, box, rows, 6, generator, Deadline(inf))
        return points.clip(box.low, box.high)


def _softmax_bounds(low, high, in_logs):
    least, most = (
        own - np.logaddexp.reduce(others, axis=1, keepdims=True)
        for own, others in ((low, high), (high, low))
    )
    room = 1e-4 + 1e-6 * abs(least)
    if in_logs:
        return least - room, most + room
    return np.exp(least - room) - 1e-30, np.exp(np.minimum(most, 0) + room) + 1e-30
