"""Scores a model on its seeds, where a wrong scaling shows at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.inputs import category_key
from fuzzer.targets.model import Model
from fuzzer.targets.outputs import output_sizes
from mutators.device import Batch, flat, spread_rows, take_rows

_MOST_SEEDS = 1000


@dataclass(frozen=True)
class Accuracy:
    seeds: int
    """How many were scored: all of them, or an even sample of many."""
    correct: float | None = None
    """A classifier's share of right answers."""
    mean_error: float | None = None
    """A regressor's mean absolute error. Both are None if no output matches the labels."""


def sampled_seeds(count: int, batch_size: int, most: int | None = None) -> np.ndarray:
    """The seeds that are run at start-up."""
    return spread_rows(count, min(most or _MOST_SEEDS, 32 * batch_size))


def measure_accuracy(
    model: Model, seeds: Batch, labels: np.ndarray, batch_size: int, most: int | None = None
) -> Accuracy | None:
    """None for a model that is given the labels and returns one number, which is its loss."""
    sizes = output_sizes(model, with_decisions=True)
    if sum(sizes.values()) == 1 and any(np.array_equal(labels, each) for each in seeds.values()):
        return None
    sample = sampled_seeds(len(labels), batch_size, most)
    count, names = len(sample), list(sizes)
    results = [
        model.attempt(take_rows(seeds, rows), names)
        for rows in np.array_split(sample, -(-count // batch_size))
    ]
    outputs = [
        np.concatenate([flat(model.device.fetch(each[name])) for each in results]) for name in names
    ]
    decisions = model.target.traits.decisions
    if len(decisions) == 1 and (classes := model.target.traits.classes):
        picked = np.concatenate([flat(each[names[-1]]) for each in results])
        outputs = [(picked == np.arange(len(classes))).astype(float)]
    for scores in sorted(outputs, key=lambda scores: -scores.shape[1]):
        readings = label_readings(
            flat(labels), model.target.traits.classes, max(scores.shape[1], 2)
        )
        if scored := list(filter(None, (_score(scores, each, sample) for each in readings))):
            return max(scored, key=lambda accuracy: accuracy.correct or 0)
    return Accuracy(count)


def _score(scores: np.ndarray, numbers: np.ndarray, sample: np.ndarray) -> Accuracy | None:
    width, count = scores.shape[1], len(sample)
    is_binary = np.isin(numbers, (0, 1)).all()
    if numbers.shape[1] == width > 1 and is_binary and (numbers.sum(axis=1) == 1).all():
        numbers = numbers.argmax(axis=1, keepdims=True)
    wanted = numbers[sample]
    if wanted.shape[1] == 1 < width:
        are_classes = np.isin(numbers, np.arange(-1, width)).all()
        return (
            Accuracy(count, float((scores.argmax(axis=1) == wanted[:, 0]).mean()))
            if are_classes
            else None
        )
    if wanted.shape != scores.shape or not np.isfinite(scores - wanted).all():
        return None
    if is_binary:
        are_probabilities = scores.min() >= 0 and scores.max() <= 1
        return Accuracy(count, float(((scores > 0.5 * are_probabilities) == wanted).mean()))
    if (scores % 1 == 0).all() and (wanted % 1 == 0).all():
        return Accuracy(count, float((scores == wanted).mean()))
    return Accuracy(count, mean_error=float(np.abs(scores - wanted).mean()))


def are_two_sided(labels: np.ndarray) -> bool:
    """Whether they are another usual way to write 0 and 1."""
    return np.unique(labels).tolist() in ([-1, 1], [1, 2])


def label_readings(labels: np.ndarray, classes: Any, width: int) -> list[np.ndarray]:
    """The ways to read the labels. Names count in the model's order, or else alphabetically.

    Folders called 0 to 11 have two readings, since training code sorts them as text.
    """
    if labels.dtype.kind in "fiub" and not classes:
        if width == 2 and are_two_sided(labels):
            return [(labels == labels.max()).astype(float)]
        return [labels.astype(float)]
    names, places = np.unique(labels, return_inverse=True)
    keys = list(map(category_key, names))
    if classes:
        known = {category_key(name): number for number, name in enumerate(classes)}
        if not (known.keys() & keys or any(map(str.isdecimal, known))):  # By number, not by name.
            known = {str(number): number for number in range(len(classes))}
        return (
            [np.array([known.get(key, -1) for key in keys])[places]] if known.keys() & keys else []
        )
    as_written = [np.array(list(map(int, keys)))[places]] if all(map(str.isdecimal, keys)) else []
    return as_written + [places] * (len(names) == width)
