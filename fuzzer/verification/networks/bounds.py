"""Bounds a network over a batch of regions, layer by layer, with intervals and CROWN."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from typing import NamedTuple

import numba
import numpy as np

from fuzzer.graph.rounding import UNIT
from fuzzer.verification.deadline import Deadline
from fuzzer.verification.networks.accelerated import Accelerated
from fuzzer.verification.networks.cuts import FIELDS, MOST_CUTS, NO_CUTS, Cuts
from fuzzer.verification.networks.lanes import lane_array
from fuzzer.verification.networks.network import PRODUCT, ZERO, Affine, Network, Rows
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.relaxations import (
    INTERVALS,
    LARGEST_NOISE,
    SUBSTITUTED,
    TUNED,
    Relaxation,
    bound_affine,
    relax,
    undecided,
)
from fuzzer.verification.networks.substitution import Found, Tuning, substitute
from fuzzer.verification.networks.sweeps import UNSTABLE, Scratch, lanes_of, tiles_of
from mutators.device import HOST, Device

_NOTHING = np.zeros(0, np.int64)
_NEURONS_PER_BATCH = 2**18
_WORK_PER_CALL = 2**28
_WORK_PER_THREAD = 2**20


class Bounds(NamedTuple):
    """Each row's lower bound, and where it is reached. `Found` describes the fields."""

    best: np.ndarray
    last: np.ndarray
    coefficients: np.ndarray
    values: np.ndarray


class Schedule(NamedTuple):
    steps: int = 0
    rate: float = 0.4
    decay: float = 0.85
    enough: float = inf


UNTUNED = Schedule()


class Bounder:
    def __init__(self, network: Network, threads: int | None = 1, device: Device = HOST) -> None:
        self.network, self.threads = network, threads or numba.config.NUMBA_DEFAULT_NUM_THREADS
        self._accelerated = None if device.is_host else Accelerated(network, device)
        self.deadline = Deadline(inf)
        self.batch_size = max(1, _NEURONS_PER_BATCH // network.size)
        """How many regions to give at once."""
        self._spaces: list[tuple[Scratch, np.ndarray, np.ndarray]] = []
        self._seconds_per_pass = 0.0
        self._pool = ThreadPoolExecutor(self.threads)

    def relax(
        self,
        regions: Regions,
        schedule: Schedule = UNTUNED,
        known: Relaxation | None = None,
        slopes: np.ndarray | None = None,
    ) -> Relaxation:
        """Bound every neuron. `known` may hold intervals that are already proved.

        `slopes`, [region, activation, input], gains how much each input moves each unstable neuron.
        """
        network, net = self.network, self.network.packed
        known, is_lost = known or Relaxation.start(network, regions), np.zeros(regions.total, bool)
        for number, (layer, neurons) in enumerate(network.spans()):
            if isinstance(layer, Affine):
                self._bound_affine(regions, known, number, layer, neurons)
                if slopes is not None:
                    known.effort[:, neurons] = INTERVALS
                continue
            self._tighten(regions, known, number, SUBSTITUTED, UNTUNED, slopes)
            if schedule.steps and (known.state[:, : neurons.start] == UNSTABLE).any():
                self._tighten(regions, known, number, TUNED, schedule)
            relax(net, number, known, network.fan_out)
            is_lost |= ~(known.noise[:, neurons].max(axis=1) < LARGEST_NOISE)
            known.effort[is_lost] = TUNED  # No work is spent on what is about to be dropped.
        is_lost = ~(known.noise.max(axis=1) < LARGEST_NOISE)
        known.low[is_lost], known.high[is_lost] = -inf, inf
        return known

    def intervals(self, regions: Regions) -> Relaxation:
        """Bound every neuron by intervals alone. Its noise shows if it may overflow or be NaN."""
        known = Relaxation.start(self.network, regions)
        for number, (layer, neurons) in enumerate(self.network.spans()):
            if isinstance(layer, Affine):
                self._bound_affine(regions, known, number, layer, neurons)
            else:
                relax(self.network.packed, number, known, self.network.fan_out)
        return known

    def bound(
        self,
        regions: Regions,
        known: Relaxation,
        rows: Rows,
        schedule: Schedule = UNTUNED,
        watched: np.ndarray = _NOTHING,
        warm: tuple[np.ndarray, np.ndarray, Cuts] | None = None,
    ) -> Bounds:
        """A lower bound on each row. `warm` is the `slots`, `alpha_beta` and `cuts` of `Tuning`."""
        tiles = tiles_of(rows)
        count = len(tiles) - 1
        totals, watching = lane_array(2, count), lane_array(2, count, len(watched))
        found = Found(totals[0], totals[1], watched, watching[0], watching[1])
        tile, lane = lanes_of(tiles)
        if self._accelerated and not (schedule.steps or warm or len(watched)):
            self.deadline.check()
            bounds = self._accelerated.substitute(regions, known, rows)
            found.best[tile, lane] = found.last[tile, lane] = bounds - np.abs(bounds) * (2 * UNIT)
        else:
            self._substitute(regions, known, rows, tiles, schedule, warm, found)
        low, high = (
            [ends[rows.region, neurons] for neurons in (rows.plus, rows.minus)]
            for ends in (known.low, known.high)
        )
        sizes = np.maximum(np.negative(low), high).sum(axis=0)
        seeding = sizes * (UNIT * self.network.fan_out)  # Sums may round a row's own two ones.
        best, last = (each[tile, lane] - seeding for each in (found.best, found.last))
        best = np.fmax(np.fmax(best, low[0] - high[1]), -inf)
        return Bounds(best, last, found.coefficients[tile, :, lane], found.values[tile, :, lane])

    def tightest(
        self, regions: Regions, known: Relaxation, rows: Rows, schedule: Schedule = UNTUNED
    ) -> tuple[np.ndarray, np.ndarray]:
        """A lower bound on each row, and the point of its region at which that is reached."""
        found = self.bound(regions, known, rows, schedule, np.arange(1, self.network.starts[0]))
        return found.best, np.where(found.coefficients, found.values, regions.centre[rows.region])

    def enclose(
        self, regions: Regions, neurons: np.ndarray, known: Relaxation | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest that each of the neurons can be, per region."""
        both = np.stack([neurons, np.full_like(neurons, ZERO)])
        rows = Rows.of(np.arange(regions.total)[:, None, None], both, both[::-1])
        found = self.bound(regions, known or self.relax(regions), rows)
        best = found.best.reshape(regions.total, 2, len(neurons))
        return best[:, 0], -best[:, 1]

    def _bound_affine(
        self, regions: Regions, known: Relaxation, number: int, layer: Affine, neurons: slice
    ) -> None:
        """Bound a layer by intervals, exactly for a first layer over a box or an uncut ball."""
        bound = partial(bound_affine, self.network.packed, number, known)
        rounding = layer.constants, layer.roundings, layer.is_shifted, self.network.fan_out
        is_exact = number == 0 and layer.has_distinct_reads
        if is_exact and regions.norm != inf:
            centre = np.pad(regions.centre, ((0, 0), (1, 0)))
            reach = np.outer(regions.radius, layer.dual_norms[regions.norm])
            bound((centre, centre), reach * (1 + UNIT), *rounding)
            is_exact = regions.are_whole_balls
        if not is_exact or regions.norm == inf:
            bound((known.low, known.high), np.zeros((0, 0)), *rounding)
        if is_exact:
            known.effort[:, neurons] = TUNED
        if layer.limits != (-inf, inf):
            for ends in known.low, known.high:
                ends[:, neurons] = ends[:, neurons].clip(*layer.limits)

    def _tighten(
        self,
        regions: Regions,
        known: Relaxation,
        layer: int,
        effort: int,
        schedule: Schedule,
        slopes: np.ndarray | None = None,
    ) -> None:
        space = np.empty((4, 6 * regions.total * self.network.layers[layer].size), np.int64)
        count = undecided(self.network.packed, layer, known, effort, space)
        if not count:
            return
        if self.network.layers[layer].kind == PRODUCT:  # Neighbours share their receptive fields.
            pairs = 2 * np.lexsort(space[1::-1, :count:2])
            space = space.take(np.ravel([pairs, pairs + 1], "F"), axis=1)
        rows = Rows(*space[:3, :count])
        watched = _NOTHING if slopes is None else np.arange(1, self.network.starts[0])
        best, _, coefficients, _ = self.bound(regions, known, rows, schedule, watched)
        region, plus, minus, slot = space[:, :count:2]
        if slopes is not None:
            slopes[region, slot] = np.abs(coefficients[::2]) + np.abs(coefficients[1::2])
        is_gap = minus != ZERO
        for lows, highs, places, chosen in (
            (known.low, known.high, plus, ~is_gap),
            (known.gap_low, known.gap_high, slot, is_gap),
        ):
            at = region[chosen], places[chosen]
            lows[at] = np.maximum(lows[at], best[::2][chosen])
            highs[at] = np.minimum(highs[at], -best[1::2][chosen])

    def _substitute(
        self,
        regions: Regions,
        known: Relaxation,
        rows: Rows,
        tiles: np.ndarray,
        schedule: Schedule,
        warm: tuple[np.ndarray, np.ndarray, Cuts] | None,
        found: Found,
    ) -> None:
        network, count = self.network, len(tiles) - 1
        work = network.products * (1 + 2 * schedule.steps)
        threads = max(1, min(self.threads, count, count * work // _WORK_PER_THREAD))
        while len(self._spaces) < threads:
            size = (len(network.activations) + MOST_CUTS) * FIELDS
            self._spaces.append((Scratch.of(network), lane_array(1, size), lane_array(2 * size)))

        def run(thread: int) -> None:
            scratch, alpha_beta, moments = self._spaces[thread]
            start = warm or (network.packed.slots, alpha_beta, NO_CUTS)
            own, at_once = np.arange(thread, count, threads), max(1, _WORK_PER_CALL // work)
            for first in range(0, len(own), at_once):
                self.deadline.check()
                chosen, began = own[first : first + at_once], time.monotonic()
                fitting = self._within_time(schedule, len(chosen))
                tuning = Tuning(*fitting, warm is not None, *start, moments)
                substitute(
                    network.packed, regions, known, rows, tiles, chosen, tuning, scratch, found
                )
                passes = len(chosen) * (1 + 2 * fitting.steps)
                self._seconds_per_pass = (time.monotonic() - began) / passes

        list((self._pool.map if threads > 1 else map)(run, range(threads)))

    def _within_time(self, schedule: Schedule, tiles: int) -> Schedule:
        """Leave out the steps that would pass the deadline, since a kernel cannot be stopped."""
        step, left = 2 * tiles * self._seconds_per_pass, self.deadline.left
        is_late = step * schedule.steps > left
        return schedule._replace(steps=int(left / step)) if is_late else schedule
