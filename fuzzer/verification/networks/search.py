"""Decide a problem: bounds, then an attack, then branching."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from fuzzer.processes.phases import phase
from fuzzer.verification.deadline import Deadline, OutOfTime, Undecided
from fuzzer.verification.networks.attack import least_margins
from fuzzer.verification.networks.bounds import UNTUNED, Bounder, Schedule
from fuzzer.verification.networks.builder import Builder, Tensor
from fuzzer.verification.networks.evaluation import evaluate
from fuzzer.verification.networks.input_splitting import InputSplitting
from fuzzer.verification.networks.lanes import LANES
from fuzzer.verification.networks.network import MAX, ZERO, Network
from fuzzer.verification.networks.problem import Problem
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.relu_splitting import ReluSplitting
from fuzzer.verification.networks.sweeps import UNSTABLE

if TYPE_CHECKING:
    from fuzzer.verification.networks.equations import Equations, Linear

QUICK = Schedule(steps=4, rate=0.5, decay=0.7)
THOROUGH = Schedule(steps=20, rate=0.4, decay=0.88)
FINAL = Schedule(steps=50, rate=0.3, decay=0.94)
_FEW_INPUTS, MANY_INPUTS = 6, 20
_ATTACK_STEPS, _LONG_ATTACK_STEPS = 25, 150
_FAVOURED_RANKS = 0, 0, 1, 0, 0, 1, 0, 2
_NEAR, _NEAR_SHARE = 0.01, 1.0
_ATTACK_WORK = 2**28
_MOST_ATTACK_TILES = 8
_ATTACK_SHARE, _ATTACK_DELAY = 0.1, 0.05
_TIGHTEST_GOALS = 2
_MOST_BINARIES = 150
_LONGEST_MILP = 5.0


class Search:
    """The methods that decide one problem. Each may raise `Violated` or `Undecided`."""

    def __init__(
        self, problem: Problem, deadline: Deadline, threads: int | None, seed: int = 0
    ) -> None:
        self.problem, self._threads = problem, threads
        self._bounder = Bounder(problem.joined[0], threads)
        self.deadline = self._bounder.deadline = deadline
        self._generator = np.random.default_rng(seed)
        self._rows = problem.rows()
        self.bounds = np.full(len(problem.goals), -inf)
        self._misses = np.full(len(problem.goals), inf)
        """For each goal, the least margin that an attack has come to."""
        self._done: set[Schedule] = set()

    @property
    def open_goals(self) -> np.ndarray:
        """The goals that are not yet proved, with the least promising first."""
        order = np.argsort(self.bounds, kind="stable")
        return order[~(self.bounds[order] > self.problem.margin)]

    @property
    def is_proved(self) -> bool:
        return not len(self.open_goals)

    def bound(self, schedule: Schedule = UNTUNED, *, attacks: bool = False) -> bool:
        """Run alpha-CROWN to that schedule, and return whether everything is proved.

        If it `attacks`, it does so before tuning the last bounds, which costs more.
        """
        if self.is_proved or schedule in self._done:
            return self.is_proved
        region, goals = self.problem.region, self.open_goals
        self.known = self._bounder.relax(region, schedule)
        vars(self).pop("equations", None)
        for last in (UNTUNED, FINAL._replace(enough=self.problem.margin)):
            if attacks and last.steps:
                self.attack()
            found = self._bounder.bound(region, self.known, self._rows.take(goals), last)
            self.bounds[goals] = np.maximum(self.bounds[goals], found.best)
            if self.is_proved:
                break
        self._done.add(schedule)
        return self.is_proved

    def certify(self) -> None:
        """Prove everything by bounds alone, or raise."""
        if not any(map(self.bound, (UNTUNED, QUICK, THOROUGH))):
            raise Undecided("the bounds are too loose without branching")

    def tightest(self) -> list[np.ndarray]:
        """Where the least bound on the whole region is reached, and the attacks' nearest miss."""
        points = [self.problem.closest.point]
        if self._done:
            rows = self._rows.take(np.argsort(self.bounds)[:_TIGHTEST_GOALS])
            self._bounder.deadline = Deadline(inf)  # A proof that came in time is still audited.
            points += list(self._bounder.tightest(self.problem.region, self.known, rows)[1])
            self._bounder.deadline = self.deadline
        return [point for point in points if point is not None]

    def glance(self) -> bool:
        """Try the cheapest bounds and attack, and return whether everything is proved."""
        return self.bound(attacks=True)

    def attack(self, is_long: bool = False) -> None:
        network, steps = self._bounder.network, _LONG_ATTACK_STEPS if is_long else _ATTACK_STEPS
        tiles = np.clip(_ATTACK_WORK // (network.products * steps * 2), 1, _MOST_ATTACK_TILES)
        goals = self._aimed_at(LANES * tiles) if is_long else np.resize(self.open_goals, LANES)
        rows, settings = self._rows.take(goals), (steps, self._generator, self.deadline, is_long)
        points, margins = least_margins(network, self.problem.region, rows, *settings)
        np.fmin.at(self._misses, goals, margins)
        self.problem.try_points(points, margins)

    def _aimed_at(self, count: int) -> np.ndarray:
        """Give half of the rows to the closest goals, and the rest to untried ones first."""
        goals = self.open_goals
        closest = goals[np.argsort(self._misses[goals], kind="stable")]
        others = self._generator.permutation(goals)
        others = others[np.argsort(np.isfinite(self._misses[others]), kind="stable")]
        favoured = closest.take(np.resize(_FAVOURED_RANKS, count // 2), mode="clip")
        return np.r_[favoured, np.resize(others, count // 2)]

    @property
    def _attack_share(self) -> float:
        """It is larger where an attack has come far closer to a goal than its bound has."""
        goals = self.open_goals
        is_near = (self._misses[goals] - self.problem.margin < -_NEAR * self.bounds[goals]).any()
        return _NEAR_SHARE if is_near else _ATTACK_SHARE

    def branch(self) -> None:
        """Branch and bound until everything is proved.

        Boxes win with few inputs, and neurons with many. In between, they take turns. Longer
        attacks get a small share of the time.
        """
        if self.glance():
            return
        region = self.problem.region
        boxes = [self._split_boxes()] if region.norm == inf else []
        inputs = free_inputs(region)
        turns = boxes if inputs <= _FEW_INPUTS else [self._split_relus()]
        spent = dict.fromkeys(turns + boxes * (inputs < MANY_INPUTS), 0.0)
        attacking = _ATTACK_DELAY
        while not self.is_proved:
            way, start = min(spent, key=spent.__getitem__), time.monotonic()
            if attacking < spent[way]:
                self.attack(is_long=True)
                attacking += (time.monotonic() - start) / self._attack_share
                continue
            try:
                next(way, None)
                spent[way] += time.monotonic() - start
            except Undecided as why:
                if not boxes or way in boxes or isinstance(why, OutOfTime):
                    raise
                spent = dict.fromkeys(boxes, spent[way])  # Curves and whole numbers need them.

    def split_briefly(self, rounds: int) -> bool:
        """Try tuned bounds and that many rounds of splitting, and return whether all is proved."""
        if self.bound(THOROUGH):
            return True
        splitting = ReluSplitting(self.problem, self._bounder, self.known, lambda *leaf: False)
        taken = (list(islice(splitting.rounds(goal), rounds + 1)) for goal in self.open_goals)
        return all(len(each) <= rounds for each in taken)

    @cached_property
    def equations(self) -> "Equations":
        from fuzzer.verification.networks.equations import Equations

        return Equations(self._bounder.network, self.known, self.deadline)

    def _differences(self, pairs: np.ndarray) -> "Linear":
        """Each pair's first neuron less its second, less the margin."""
        plus, minus = map(self.equations.express, pairs.T)
        return (plus - minus).plus(-self.problem.margin)

    def _split_boxes(self) -> Iterator[None]:
        goals = [self.problem.goals[goal] for goal in self.open_goals]
        bounder = Bounder(self.problem.network, self._threads)
        bounder.deadline = self.deadline
        yield from InputSplitting(replace(self.problem, goals=goals), bounder).rounds()
        self.bounds[:] = inf

    def _split_relus(self) -> Iterator[None]:
        if self.bound(QUICK):
            return
        yield
        if self.bound(THOROUGH):
            return
        self._propose()
        splitting = ReluSplitting(self.problem, self._bounder, self.known, self._settle)
        for goal in self.open_goals:
            yield from splitting.rounds(goal)
            self.bounds[goal] = inf

    def _settle(self, goal: int, signs: np.ndarray) -> bool:
        from fuzzer.verification.networks.programs import settle_leaf

        aim = self._differences(self.problem.joined[1][[goal]])
        is_proved, point = settle_leaf(self.equations, aim, signs, self.deadline)
        if not is_proved:
            self._try(point)
            self.deadline.check()
        return is_proved

    def _propose(self) -> None:
        """Ask a MILP for a point, as gradient steps seldom land on an equality between inputs."""
        problem = self.problem
        if not problem.constraints or (self.known.state == UNSTABLE).sum() > _MOST_BINARIES:
            return
        from fuzzer.verification.networks.programs import propose

        goals = self.open_goals
        seconds = min(self.deadline.left / 4, _LONGEST_MILP) / len(goals)
        for parts in (problem.goals[goal] for goal in goals):
            is_hard = np.isin(parts[:, 0], list(problem.constraints))
            aims = self._differences(parts)
            self._try(propose(self.equations, aims, is_hard, problem.whole, seconds))

    def _try(self, point: np.ndarray | None) -> None:
        if point is not None:
            region = self.problem.region
            points = self.problem.repaired(point[None], region.low, region.high)
            self.problem.try_points(points, np.array([-inf]))


def free_inputs(region: Regions) -> float:
    """How many a box could be split along. A ball cannot be, and so counts as having no end."""
    return int((region.high > region.low).sum()) if region.norm == inf else inf


@cache
@phase("Loading the verifier")
def load_kernels() -> None:
    """Compile them, or read them from the cache, so that no time limit pays for it."""
    build = Builder(Network(1, ()))
    neurons = build.neurons(build.activate(MAX, build.rescale(Tensor(np.ones(1, int)), 2.0)))
    goal, region = np.array([[neurons[0], ZERO]]), Regions.boxes(-np.ones(1), np.ones(1))
    problem = Problem(build.network(), region, [goal], np.zeros(1, bool), lambda point: None, -1.0)
    search = Search(problem, Deadline(inf), 1)
    search.attack()
    list(search._split_boxes())
    evaluate(problem.network, region.centre, neurons)
