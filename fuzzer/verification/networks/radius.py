"""The largest ball around each input within which its class cannot change."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf, isfinite

import numpy as np

from fuzzer.verification.deadline import Deadline, OutOfTime, Undecided
from fuzzer.verification.networks.attack import least_margins, nearest_crossings
from fuzzer.verification.networks.bounds import UNTUNED, Bounder
from fuzzer.verification.networks.classifier import Classifier
from fuzzer.verification.networks.evaluation import evaluate
from fuzzer.verification.networks.lanes import LANES
from fuzzer.verification.networks.network import AFFINE, Rows
from fuzzer.verification.networks.problem import Violated
from fuzzer.verification.networks.regions import Regions
from fuzzer.verification.networks.roots import LARGEST, Root
from fuzzer.verification.networks.search import FINAL, THOROUGH, Search

_TOLERANCES = {"linear": 2e-3, "optimized": 1e-3, "complete": 1e-2}
_MOST_STEPS = 40
_FIRST_GROWTH = 0.04
_NUDGE, _NUDGE_ROUNDS = 1.005, 5
_ATTACK_STEPS = 10
_INSIDE = 1 - 1e-4
"""Of a radius, so that a point stays in its ball once it is cast."""
_BEYOND = 1, 1.001, 1.02, 1.3
_ON_THE_WAY = np.geomspace(0.1, 1, 30)


@dataclass(frozen=True)
class Step:
    """One radius that was tried. The margin is the label's lead over its closest rival."""

    method: str
    radius: float
    proved: bool
    margin_low: float
    margin_high: float


@dataclass(eq=False)
class Bracket:
    centre: np.ndarray
    label: int
    radius: float = 0.0
    """Proved."""
    upper: float = inf
    counterexample: np.ndarray | None = None
    steps: list[Step] = field(default_factory=list)
    tightest: list[np.ndarray] = field(default_factory=list)
    """The points at which the proof of that radius had the least room."""

    @property
    def is_refuted(self) -> bool:
        return self.upper <= self.radius


class RadiusSearch:
    def __init__(
        self,
        classifier: Classifier,
        norm: float,
        limits: tuple[np.ndarray | float, np.ndarray | float],
        is_fixed: np.ndarray,
        target: int | None,
        bounder: Bounder,
    ) -> None:
        """`limits` clip the ball, and may be infinite. Inputs that are fixed do not move."""
        self._classifier, self._norm, self._target = classifier, norm, target
        self._limits, self._is_fixed, self._bounder = limits, is_fixed, bounder

    def attack(self, brackets: list[Bracket]) -> None:
        """Aim at the closest rivals, and keep the nearest point that replays."""
        classifier, centres = self._classifier, np.stack([each.centre for each in brackets])
        rows = classifier.rows(np.array([each.label for each in brackets]), self._target)
        leads = self._leads(brackets)
        closest = np.argsort(leads, axis=1)[:, :LANES]
        rows = rows.take((closest + np.arange(0, leads.size, leads.shape[1])[:, None]).ravel())
        sizes = np.linalg.norm(centres - centres.mean(axis=1, keepdims=True), self._norm, axis=1)
        sizes = np.where(sizes > 0, sizes, np.abs(centres).max(axis=1) + 1)
        regions = self._balls(brackets, inf)._replace(radius=sizes / 20)
        points, distances = nearest_crossings(classifier.network, regions, rows, _ATTACK_STEPS)
        for number, bracket in enumerate(brackets):
            own = number * closest.shape[1] + np.arange(closest.shape[1])
            nearest = own[distances[own].argmin()]
            if not isfinite(distances[nearest]) or not self._walk(
                bracket, points[nearest], _BEYOND
            ):
                self._attack_widely(
                    bracket, Rows.of(0, rows.plus[own], rows.minus[own]), sizes[number]
                )

    def _attack_widely(self, bracket: Bracket, rows: Rows, size: float) -> None:
        """Attack from random starts in ever larger balls, for where the gradient is flat or
        misleads."""
        rows, generator = rows.take(np.arange(LANES) % len(rows.plus)), np.random.default_rng(0)
        settings = 2 * _ATTACK_STEPS, generator, self._bounder.deadline
        for radius in size * 4.0 ** np.arange(-2, 4):
            ball = self._balls([bracket], radius)
            points, margins = least_margins(self._classifier.network, ball, rows, *settings)
            if margins.min() < 0 and self._walk(bracket, points[margins.argmin()], _ON_THE_WAY):
                return

    def _walk(self, bracket: Bracket, point: np.ndarray, shares: Iterable[float]) -> bool:
        """Whether the class changes at one of those shares of the way from the centre."""
        stops = (bracket.centre + (point - bracket.centre) * share for share in shares)
        return any(self._confirm(bracket, stop) is not None for stop in stops)

    def run(self, brackets: list[Bracket], method: str, attacks: bool, seconds: float) -> None:
        """Narrow the brackets. Each method starts from where the one before it ends.

        After `seconds`, they keep what has been proved and found so far.
        """
        self._bounder.deadline = Deadline(seconds)
        with suppress(OutOfTime):
            if attacks:
                self.attack(brackets)
            self._bound(brackets, "linear")
            if method == "linear":
                return
            self._bound(brackets, "optimized")
            for bracket in brackets:
                self._nudge(bracket)
                if method == "complete":
                    self._branch(bracket, self._bounder.deadline.left)

    def audit(self, brackets: list[Bracket]) -> None:
        """Try each proof's tightest points, and some corners of its ball, on the runtime."""
        generator, tried = np.random.default_rng(0), []
        for bracket in (each for each in brackets if each.radius):
            signs = generator.integers(2, size=len(bracket.centre)) * 2.0 - 1
            corners = np.stack([signs, abs(signs), -abs(signs)]) * ~self._is_fixed
            moves = corners * (bracket.radius / (np.linalg.norm(corners[0], self._norm) or 1))
            moves = np.vstack([moves, *(point - bracket.centre for point in bracket.tightest)])
            ball, bracket.tightest = self._balls([bracket], bracket.radius), []
            points = (bracket.centre + moves * _INSIDE).clip(ball.low, ball.high)
            tried += [(bracket, point) for point in points]
        if tried:
            classes = self._classifier.predict(np.stack([point for _, point in tried]))
            for (bracket, point), found in zip(tried, classes, strict=True):
                if found != bracket.label:
                    self._confirm(bracket, point)

    def _bound(self, brackets: list[Bracket], method: str) -> None:
        """Find each margin's root. All the brackets take each step together."""
        leads = self._leads(brackets).min(axis=1) - self._classifier.margin
        ends = self._reaches(brackets)
        depth = sum(layer.kind != AFFINE for layer in self._classifier.network.layers)
        share = 1 / (1 + 0.6 * depth)
        roots = {
            each: Root(lead, each.radius, min(each.upper, end), share, _TOLERANCES[method])
            for each, lead, end in zip(brackets, leads, ends, strict=True)
        }
        for _ in range(_MOST_STEPS):
            trials = {each: radius for each, root in roots.items() if (radius := root.next())}
            if not trials:
                break
            margins = self._margins(list(trials), np.array([*trials.values()]), method)
            for (bracket, radius), low, high, point in zip(trials.items(), *margins, strict=True):
                roots[bracket].note(radius, low - self._classifier.margin)
                is_proved = bool(low > self._classifier.margin)
                bracket.steps.append(Step(method, radius, is_proved, float(low), float(high)))
                bracket.radius = roots[bracket].low
                bracket.tightest = [point] if is_proved else bracket.tightest

    def _nudge(self, bracket: Bracket) -> None:
        """Win back the rounding allowance with a few splits, which pass what alphas can prove."""
        radius = bracket.radius * _NUDGE
        if 0 < radius < min(bracket.upper, self._reaches([bracket])[0]):
            search = self._search(bracket, radius, self._bounder.deadline.left)
            with suppress(Undecided, Violated):
                if search.split_briefly(_NUDGE_ROUNDS):
                    bracket.radius, margin = radius, self._classifier.margin
                    bracket.tightest = search.tightest()
                    bracket.steps.append(Step("optimized", radius, True, margin, inf))

    def _branch(self, bracket: Bracket, seconds: float) -> None:
        """Grow the radius by complete search, whose cost soars with it, and then bisect."""
        deadline, ceiling, growth = Deadline(seconds), inf, _FIRST_GROWTH
        while (left := deadline.left) and len(bracket.steps) < 3 * _MOST_STEPS:
            enough = bracket.radius * (1 + _TOLERANCES["complete"])
            if min(bracket.upper, self._reaches([bracket])[0]) <= enough or not bracket.radius:
                return
            is_last = ceiling <= enough
            top = min(bracket.upper, bracket.radius * (1 + 2 * growth), ceiling)
            radius = enough if is_last else (bracket.radius + top) / 2
            search = self._search(bracket, radius, left if is_last else left / 3)
            try:
                search.branch()
                bracket.radius, ceiling = radius, inf if is_last else ceiling
                bracket.tightest, growth = search.tightest(), growth * 2
            except Violated:
                pass
            except Undecided:
                ceiling, deadline = radius, Deadline(0) if is_last else deadline
            low = self._classifier.margin if search.is_proved else search.bounds.min()
            bracket.steps.append(Step("complete", radius, search.is_proved, float(low), inf))

    def _search(self, bracket: Bracket, radius: float, seconds: float) -> Search:
        ball, confirm = self._balls([bracket], radius), partial(self._confirm, bracket)
        problem = self._classifier.problem(ball, bracket.label, self._target, confirm)
        return Search(problem, Deadline(seconds), self._bounder.threads, len(bracket.steps))

    def _reaches(self, brackets: list[Bracket]) -> np.ndarray:
        """The radius at which a ball holds the whole range."""
        whole = self._balls(brackets, inf)
        furthest = np.maximum(whole.high - whole.centre, whole.centre - whole.low)
        return np.minimum(np.linalg.norm(furthest, self._norm, axis=1), LARGEST)

    def _balls(self, brackets: list[Bracket], radius: np.ndarray | float) -> Regions:
        centres = np.stack([each.centre for each in brackets])
        low, high = (np.where(self._is_fixed, centres, end) for end in self._limits)
        return Regions.balls(centres, radius, self._norm, low, high)

    def _leads(self, brackets: list[Bracket]) -> np.ndarray:
        """The label's leads at the centres, as [bracket, rival]."""
        classifier, labels = self._classifier, np.array([each.label for each in brackets])
        centres = np.stack([each.centre for each in brackets])
        scores = evaluate(classifier.network, centres, classifier.scores)
        leads = scores[np.arange(len(labels)), labels, None] - scores
        if self._target is not None:
            return leads[:, [self._target]]
        return leads[labels[:, None] != np.arange(leads.shape[1])].reshape(len(labels), -1)

    def _margins(
        self, brackets: list[Bracket], radii: np.ndarray, method: str
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Per bracket: bounds on its least lead, and the point where the lower one is reached."""
        inner, last = (UNTUNED, UNTUNED) if method == "linear" else (THOROUGH, FINAL)
        regions = self._balls(brackets, radii)
        known = self._bounder.relax(regions, inner)
        rows = self._classifier.rows(np.array([each.label for each in brackets]), self._target)
        low = self._bounder.bound(regions, known, rows, last).best
        high = -self._bounder.bound(regions, known, Rows(rows.region, rows.minus, rows.plus)).best
        lows, highs = (each.reshape(len(radii), -1) for each in (low, high))
        closest = lows.argmin(axis=1) + np.arange(0, lows.size, lows.shape[1])
        points = self._bounder.tightest(regions, known, rows.take(closest))[1]
        return lows.min(axis=1), highs.min(axis=1), points

    def _confirm(self, bracket: Bracket, point: np.ndarray) -> np.ndarray | None:
        lowered, region = self._classifier.lowered, self._balls([bracket], inf)
        row = lowered.held(np.clip(point, region.low[0], region.high[0]))
        distance = float(region.distances(row)[0])
        if distance >= bracket.upper or not region.contain(row)[0]:
            return None
        if not self._classifier.is_overtaken(row, bracket.label, self._target):
            return None
        bracket.upper, bracket.counterexample = distance, row
        return row
