"""Choose the measures by which an output is judged, and calibrate them on the reference model."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import cast

import numpy as np

from fuzzer.errors import InputError
from fuzzer.objectives.context import ObjectiveContext
from fuzzer.objectives.reading import Reading
from fuzzer.outputs.choices import MOST_LEAD
from fuzzer.outputs.detection import APPEARS, CHANGES, VANISHES, Detections, Matches
from fuzzer.outputs.generation import Departure, SureDeparture
from fuzzer.outputs.heads import Head, Scores, Values
from fuzzer.outputs.limits import (
    FOR_EXPORTS,
    FOR_NEARBY_INPUTS,
    FOR_TWINS,
    Limited,
    Limits,
    TaskHead,
)
from fuzzer.outputs.measures import ROUNDING, Decisions, Differences, Measure
from fuzzer.outputs.strings import TextDifferences, WordDifferences, have_words, quote_scores
from fuzzer.outputs.tasks import NEEDS
from fuzzer.outputs.tokens import TokenOdds
from fuzzer.outputs.tolerance import (
    CONVERTED,
    STEADY,
    Tolerance,
    default_tolerance,
    is_wide,
    probability_tolerance,
)
from mutators.device import Array, Batch

ANOTHER_CLASS, ANOTHER_VALUE = "another class", "another value"
_NOISE_ROOM = 1.5  # Times the widest range that a few draws showed.
_TIED_SHARE = 0.01  # Of a map of whole numbers, which ties among its scores may decide.
_SHORTEST_RUN = 32
_SURE_FROM = 0.75  # The quantile of the seeds' leads that counts as sure at the latest.


@dataclass
class Rulebook:
    """The measures for one campaign's outputs.

    Every tolerance comes from the model under test. No other model has a say.
    """

    context: ObjectiveContext
    reading: Reading

    def __post_init__(self) -> None:
        self.too_random: list[str] = []
        """The outputs that are labels, and change from one run to the next."""

    def measures(
        self, key: str, head: Head, share: float, target: int | None = None
    ) -> dict[str, Measure]:
        """Choose the measures for a head, by what goes wrong.

        `share` of the output's spread is the default tolerance, which is stored under `key`.
        """
        options = self.context.options
        least = options.min_margin or 0.0
        if isinstance(head, Detections):
            return {way: Matches(way, least) for way in (VANISHES, APPEARS, CHANGES)}
        if isinstance(head, TaskHead):
            found = head.measures(self._limits(head, share), is_one_input=share != STEADY)
            return {way: self._above_noise(head, measure) for way, measure in found.items()}
        if isinstance(head, Scores):
            return {ANOTHER_CLASS: Decisions(head, max(least, self.noise(head).max()), target)}
        if self.reading.task in NEEDS:  # The options are in the units of the task.
            return {ANOTHER_VALUE: self.differences(key, head, share)}
        return {ANOTHER_VALUE: self.differences(key, head, share, options.tolerance, least)}

    def differences(
        self, key: str, head: Head, share: float, given: float | None = None, least: float = 0.0
    ) -> Differences:
        device, floor = self.context.model.device, np.maximum(self.noise(head), least)
        values = device.fetch(head.read(self.reading.sample))
        shape = head.shape if isinstance(head, Values) else values.shape[1:]

        def flattened(numbers: np.ndarray) -> Array:
            spread = np.broadcast_to(numbers, shape) if numbers.size > 1 else numbers
            return device.put(spread.astype(float if device.is_host else "f").ravel())

        floor = floor.reshape(shape) if floor.size > 1 else floor
        if isinstance(head, Values) and head.is_text:
            return self._for_strings(head, values, share)(device, flattened(floor))
        if isinstance(head, Values) and head.are_whole:
            spared = int(prod(shape) * max(_TIED_SHARE, share / 4)) if self._has_floats else 0
            return Differences(
                device,
                flattened(np.maximum(given or 0.5, floor)),
                spared=spared,
                background=_commonest(values),
            )
        if given is not None:
            return Differences(device, flattened(np.maximum(given, floor)))
        absolute, relative = self._stored(key, head, values, shape, share)
        tolerance = flattened(np.maximum(absolute, floor))
        if relative is None:
            return Differences(device, tolerance)
        width = shape[-1] if shape[-1:] > (_SHORTEST_RUN,) else prod(shape)
        is_noisy = share >= CONVERTED and is_wide(shape) and not _are_probabilities(head)
        return Differences(device, tolerance, flattened(relative), width if is_noisy else 0)

    def noise(self, head: Head) -> np.ndarray:
        """Give how far a random model's own runs lie apart: for scores, in the best class's
        lead."""
        if not self._draws:
            return np.zeros(())
        readings = np.stack([self.context.model.device.fetch(head.read(d)) for d in self._draws])
        if isinstance(head, Scores):
            best = np.argsort(readings.mean(axis=0), axis=-1)[None, ..., -2:]
            readings = np.diff(np.take_along_axis(readings, best, axis=-1))
        ranges = np.nan_to_num(np.ptp(readings, axis=0), posinf=0).max(axis=0)
        is_label = getattr(head, "are_whole", False) or not getattr(head, "has_margins", True)
        if is_label and ranges.any():
            if head.name not in self.too_random:
                self.too_random.append(head.name)
            return np.array(np.inf)
        return _NOISE_ROOM * ranges

    @property
    def uncompared(self) -> list[str]:
        return [
            *(f"{name}, which changes from one run to the next" for name in self.too_random),
            *(f"{name}, which is no part of the detections" for name in self.reading.left_out),
        ]

    def _for_strings(self, head: Head, codes: np.ndarray, share: float) -> type[Differences]:
        """Leave out a score that a string quotes, if it may move and something else is judged."""
        if head.name in self.too_random:
            return Differences
        context, key = self.context, f"scores in {head.name}"
        is_rest_judged = len(context.model.outputs) > 1 or have_words(codes)
        if context.is_searching and is_rest_judged and quote_scores(codes):
            context.calibration[key] = True
        is_spared = share >= CONVERTED and key in context.calibration
        return WordDifferences if is_spared else TextDifferences

    def _limits(self, head: TaskHead, share: float) -> Limits:
        """Give the task's defaults for this kind of comparison, or what the user has asked for."""
        options, leads = self.context.options, head.leads(self.reading.sample)
        limits = {CONVERTED: FOR_TWINS, STEADY: FOR_NEARBY_INPUTS}.get(share, FOR_EXPORTS)
        if options.tolerance is not None:
            limits = limits.with_tolerance(options.tolerance)
        if options.min_margin is not None:
            if leads is None and not isinstance(head, TokenOdds):
                raise InputError(
                    f"--min-margin needs scores, and {head.name} is {head.meaning}. "
                    "Give --tolerance."
                )
            return replace(limits, sure=options.min_margin)
        if leads is None or limits is FOR_EXPORTS:
            return limits

        def usual_lead() -> float:
            # Otherwise nothing could ever fail a model whose scores lie close together.
            own = self.context.model.device.fetch(leads)
            usual = np.quantile(own[own >= 0], _SURE_FROM) if (own >= 0).any() else limits.sure
            return float(f"{np.clip(usual, FOR_EXPORTS.sure, limits.sure):.2g}")

        return replace(limits, sure=self.context.settled(f"tolerance of {head.name}", usual_lead))

    def _above_noise(self, head: TaskHead, measure: Limited) -> Limited:
        """Raise a limit above what a random model's own runs differ by."""
        if not self._draws:
            return measure
        first, *rest = map(head.read, self._draws)
        sizes = (measure.gap(first, each, None).size for each in rest)
        noise = max(float(np.nan_to_num(measure.device.fetch(size)).max()) for size in sizes)
        if (
            noise
            and isinstance(measure, Departure | SureDeparture)
            and head.name not in self.too_random
        ):
            self.too_random.append(head.name)
        if head.name in self.too_random:
            return replace(measure, limit=MOST_LEAD)
        return replace(measure, limit=max(measure.limit, _NOISE_ROOM * noise))

    def _stored(
        self, key: str, head: Head, values: np.ndarray, shape: tuple[int, ...], share: float
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Give the campaign's stored tolerance if that fits the output, or else measure one."""
        calibration, key = self.context.calibration, f"tolerance {key}"
        absolute = _fitted(calibration.get(key), shape)
        if absolute is None:
            found = self._measured(head, values, shape, share)
            # At another size, a few seeds that are cut short can be nearly the same.
            usual = self.context.usual_calibration.get(key, [0.0])
            least = _fitted(usual, shape)
            absolute = np.maximum(found.absolute, np.median(usual) if least is None else least)
            calibration[key], calibration[f"{key}, relative"] = map(
                _rounded, (absolute, found.relative)
            )
            absolute = _fitted(calibration[key], shape)
        assert absolute is not None
        return absolute, _fitted(calibration.get(f"{key}, relative"), shape)

    def _measured(
        self, head: Head, values: np.ndarray, shape: tuple[int, ...], share: float
    ) -> Tolerance:
        if _are_probabilities(head):
            return probability_tolerance(values, share, between_models=bool(self.context.others))
        padding = cast(Values, head).padding
        return default_tolerance(values, shape, share, padding.axes if padding else ())

    @cached_property
    def _draws(self) -> list[Batch]:
        return self.reading.draws()

    @property
    def _has_floats(self) -> bool:
        model = self.context.model
        return any(model.info[model.graph.outputs[name]].is_float for name in model.outputs)


def twin_noise(first: np.ndarray, second: np.ndarray) -> float:
    """Measure how much the lead of the best class over the next usually differs.

    It guides the search, and decides nothing.
    """
    top = np.argsort(first, axis=-1)[..., -2:]
    leads = [np.diff(np.take_along_axis(each, top, axis=-1)) for each in (first, second)]
    differences = abs(leads[0] - leads[1])
    # Rounded probabilities say nothing of a class that is far behind.
    seen = differences[np.isfinite(differences) & (leads[1] < 30)]
    return max(float(seen.mean()) if seen.size else 0.1, 10 * ROUNDING)


def _are_probabilities(head: Head) -> bool:
    return not isinstance(head, Values) or head.are_probabilities


def _commonest(values: np.ndarray) -> float:
    numbers, counts = np.unique(values, return_counts=True)
    return float(numbers[counts.argmax()])


def _rounded(numbers: np.ndarray) -> list[object]:
    """To two digits, as nested lists, or as one number if they are all the same."""
    digits = np.array([float(f"{each:.2g}") for each in numbers.ravel().tolist()])
    return [digits[0].item()] if np.ptp(digits) == 0 else digits.reshape(numbers.shape).tolist()


def _fitted(stored: list[object] | None, shape: tuple[int, ...]) -> np.ndarray | None:
    if stored is None:
        return None
    numbers = np.array(stored, float)
    if numbers.size in (1, prod(shape)):
        return numbers.reshape(shape if numbers.size > 1 else ())
    is_along_axis = numbers.ndim == len(shape) and shape[np.argmax(numbers.shape)] == numbers.size
    return numbers if is_along_axis else None
