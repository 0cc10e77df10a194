"""The largest ball around each input within which its class cannot change."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf, isfinite, sqrt

import numpy as np

from fuzzer.verify.deadline import Deadline, Undecided
from fuzzer.verify.networks.attack import least_margins, nearest_crossings
from fuzzer.verify.networks.bounds import UNTUNED, Bounder
from fuzzer.verify.networks.classifier import Classifier
from fuzzer.verify.networks.evaluation import evaluate
from fuzzer.verify.networks.lanes import LANES
from fuzzer.verify.networks.network import AFFINE, Rows
from fuzzer.verify.networks.problem import Violated
from fuzzer.verify.networks.regions import Regions
from fuzzer.verify.networks.search import FINAL, THOROUGH, Search

_TOLERANCES = {"linear": 2e-3, "optimized": 1e-3, "complete": 1e-2}
_MOST_STEPS = 40
_FIRST_GROWTH = 0.04
_LARGEST = 1e9
_ATTACK_STEPS = 10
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
            own = np.flatnonzero(rows.region == number)
            nearest = own[distances[own].argmin()]
            if not isfinite(distances[nearest]) or not self._walk(
                bracket, points[nearest], _BEYOND
            ):
                self._attack_widely(
                    bracket, Rows.of(0, rows.plus[own], rows.minus[own]), sizes[number]
                )

    def _attack_widely(self, bracket: Bracket, rows: Rows, size: float) -> None:
        """Random starts in ever larger balls, for where the gradient is flat or misleads."""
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

    def bound(self, brackets: list[Bracket], method: str) -> None:
        """Find each margin's root. All the brackets take each step together."""
        leads = self._leads(brackets).min(axis=1) - self._classifier.margin
        whole = self._balls(brackets, inf)
        reaches = np.maximum(whole.high - whole.centre, whole.centre - whole.low)
        ends = np.minimum(np.linalg.norm(reaches, self._norm, axis=1), _LARGEST)
        depth = sum(layer.kind != AFFINE for layer in self._classifier.network.layers)
        share = 1 / (1 + 0.6 * depth)
        roots = {
            each: _Root(lead, each.radius, min(each.upper, end), share, _TOLERANCES[method])
            for each, lead, end in zip(brackets, leads, ends, strict=True)
        }
        for _ in range(_MOST_STEPS):
            trials = {each: radius for each, root in roots.items() if (radius := root.next())}
            if not trials:
                break
            margins = self._margins(list(trials), np.array([*trials.values()]), method)
            for (bracket, radius), low, high in zip(trials.items(), *margins, strict=True):
                roots[bracket].note(radius, low - self._classifier.margin)
                is_proved = bool(low > self._classifier.margin)
                bracket.steps.append(Step(method, radius, is_proved, float(low), float(high)))
                bracket.radius = roots[bracket].low

    def branch(self, bracket: Bracket, seconds: float) -> None:
        """Grow the radius by complete search, whose cost soars with it, and then bisect."""
        deadline, ceiling, growth = Deadline(seconds), inf, _FIRST_GROWTH
        while (left := deadline.left) and len(bracket.steps) < 3 * _MOST_STEPS:
            enough = bracket.radius * (1 + _TOLERANCES["complete"])
            if bracket.upper <= enough or not bracket.radius:
                return
            is_last = ceiling <= enough
            top = min(bracket.upper, bracket.radius * (1 + 2 * growth), ceiling)
            radius = enough if is_last else (bracket.radius + top) / 2
            region = self._balls([bracket], radius)
            problem = self._classifier.problem(
                region, bracket.label, self._target, lambda point: self._confirm(bracket, point)
            )
            end = Deadline(left if is_last else left / 3)
            search = Search(problem, end, self._bounder.threads, len(bracket.steps))
            try:
                search.branch()
                bracket.radius, ceiling = radius, inf if is_last else ceiling
                growth *= 2
            except Violated:
                pass
            except Undecided:
                ceiling, deadline = radius, Deadline(0) if is_last else deadline
            low = self._classifier.margin if search.is_proved else search.bounds.min()
            bracket.steps.append(Step("complete", radius, search.is_proved, float(low), inf))

    def _balls(self, brackets: list[Bracket], radius: np.ndarray | float) -> Regions:
        centres = np.stack([each.centre for each in brackets])
        low, high = (np.where(self._is_fixed, centres, end) for end in self._limits)
        return Regions.balls(centres, radius, self._norm, low, high)

    def _leads(self, brackets: list[Bracket]) -> np.ndarray:
        """[bracket, rival], at the centres."""
        classifier, labels = self._classifier, np.array([each.label for each in brackets])
        centres = np.stack([each.centre for each in brackets])
        scores = evaluate(classifier.network, centres, classifier.scores)
        leads = scores[np.arange(len(labels)), labels, None] - scores
        if self._target is not None:
            return leads[:, [self._target]]
        return leads[labels[:, None] != np.arange(leads.shape[1])].reshape(len(labels), -1)

    def _margins(
        self, brackets: list[Bracket], radii: np.ndarray, method: str
    ) -> tuple[np.ndarray, np.ndarray]:
        inner, last = (UNTUNED, UNTUNED) if method == "linear" else (THOROUGH, FINAL)
        regions = self._balls(brackets, radii)
        known = self._bounder.relax(regions, inner)
        rows = self._classifier.rows(np.array([each.label for each in brackets]), self._target)
        low = self._bounder.bound(regions, known, rows, last).best
        high = -self._bounder.bound(regions, known, Rows(rows.region, rows.minus, rows.plus)).best
        return low.reshape(len(radii), -1).min(axis=1), high.reshape(len(radii), -1).min(axis=1)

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


class _Root:
    """Bisection, sped up by interpolation: a margin's bound falls smoothly with the radius."""

    def __init__(
        self, lead: float, low: float, limit: float, share: float, tolerance: float
    ) -> None:
        """The root lies between `low` and `limit`, and perhaps at that share of `limit`."""
        self._first = low * 1.05 or (limit * share if limit < _LARGEST else 0.01)
        self.low, self._high, self._limit, self._tolerance = low, inf, limit, tolerance
        self._points = [(0.0, float(lead))]
        self._misses = 0

    def note(self, radius: float, margin: float) -> None:
        before = self._high - self.low
        self._points.append((radius, float(margin)))
        self.low, self._high = (radius, self._high) if margin > 0 else (self.low, radius)
        self._misses = self._misses + 1 if self._high - self.low > before / 2 else 0

    def next(self) -> float | None:
        low, high, close = self.low, self._high, 1 + self._tolerance
        if high <= low * close or low >= self._limit or self._points[0][1] <= 0:
            return None
        if len(self._points) == 1:
            return min(self._first, self._limit)
        guess = self._estimate()
        if guess > low and guess <= low * close and len(self._points) > 2:
            return None
        guess /= 1 + self._tolerance / 3  # To land on the side that is proved.
        if high == inf:
            return min(guess if low < guess < 10 * low else 3 * low, self._limit)
        if low < guess < high and self._misses < 3 and guess > high / 4:
            return guess
        return sqrt(low * high) if low else high / 4

    def _estimate(self) -> float:
        """The margin's fall is close to a power of the radius, through the two nearest trials."""
        lead = self._points[0][1]
        falls = [(r, (lead - margin) / lead) for r, margin in self._points[1:] if margin < lead]
        logs = np.log([each for each in falls if isfinite(each[1])]).reshape(-1, 2)
        if not len(logs):
            return 0.0
        (radius, fall), *rest = logs[np.argsort(np.abs(logs[:, 1]))]
        power = (rest[0][1] - fall) / (rest[0][0] - radius) if rest else 1.5
        return float(np.exp(radius - fall / np.clip(power, 0.5, 20)))
