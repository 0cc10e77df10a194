"""A decision at each of many positions, read as the class that wins there and by how much.

Tokens, generated text and segmentation maps are all read like this. The reading is thousands of
times smaller than the scores, so it is all that is compared, and all that is kept of a seed.
"""

from math import prod
from typing import Any

import numpy as np

from mutators.device import Array, Device

CLASS, LEAD = 0, 1
"""The places on a reading's last axis."""
NOTHING = -1
"""The class at a position that is padding, or that lies after the end."""
MOST_LEAD = 100.0
_LEAST_PROBABILITY = 1e-30
_FEW_CLASSES = 256


def best_and_lead(scores: Array, are_probabilities: bool, device: Device) -> Array:
    """Give the best class along the last axis, and its lead over the next in logits."""
    xp, classes = device.xp, scores.shape[-1]
    if classes > _FEW_CLASSES or device.compiles:
        best, top = xp.argmax(scores, axis=-1), xp.max(scores, axis=-1)
        second = xp.max(xp.where(one_hot(best, classes, device), -np.inf, scores), axis=-1)
    else:  # NumPy reduces a short or a strided axis ten times more slowly than this.
        top = scores[..., 0]
        best, second = xp.zeros_like(top, dtype=xp.uint8), xp.full_like(top, -np.inf)
        for number in range(1, classes):
            own = scores[..., number]
            best = xp.maximum(best, device.cast(own > top, "uint8") * number)
            second, top = xp.maximum(second, xp.minimum(top, own)), xp.maximum(top, own)
    if are_probabilities:
        top, second = as_logits(top, xp), as_logits(second, xp)
    return as_choices(best, top - second, device)


def as_choices(classes: Array, leads: Array, device: Device) -> Array:
    leads = device.xp.clip(device.cast(leads, "float32"), 0.0, MOST_LEAD)
    return device.xp.stack([device.cast(classes, "float32"), leads], axis=-1)


def as_logits(probabilities: Array, xp: Any) -> Array:
    return xp.log(xp.clip(probabilities, _LEAST_PROBABILITY, None))


def lead_cotangent(slope: Array, scores: Array, are_probabilities: bool, device: Device) -> Array:
    """Carry a slope in each position's lead back to its scores."""
    xp, classes = device.xp, scores.shape[-1]
    is_best = one_hot(xp.argmax(scores, axis=-1), classes, device)
    is_next = one_hot(xp.argmax(xp.where(is_best, -np.inf, scores), axis=-1), classes, device)
    slope = (device.cast(is_best, "float32") - device.cast(is_next, "float32")) * slope[..., None]
    return slope / xp.clip(scores, 1e-12, None) if are_probabilities else slope


def way_to_overturn(first: Array, second: Array, sure: float, xp: Any) -> Array:
    """Give the logits that each position lacks for the first reading to be `sure` of a class that
    the second does not pick."""
    is_same = first[..., CLASS] == second[..., CLASS]
    return xp.clip(sure - first[..., LEAD], 0.0, None) + is_same * second[..., LEAD]


def in_leads(slope: Array, like: Array, device: Device) -> Array:
    """Give a slope in the leads as one in the whole reading."""
    return device.cast(slope, "float32")[..., None] * one_hot_of(LEAD, like.shape[-1], device)


def one_hot(places: Array, count: int, device: Device) -> Array:
    return places[..., None] == device.put(np.arange(count))


def one_hot_of(place: int, count: int, device: Device) -> Array:
    return device.put(np.eye(count, dtype=np.float32)[place])


def taken(table: Array, places: Array, device: Device) -> Array:
    """Give each row's entries at its own `places` on the second axis."""
    rows = np.arange(len(table)).reshape(-1, *[1] * (places.ndim - 1))
    return table[device.put(rows), places]


def first_true(marks: Array, device: Device) -> Array:
    """Give the place of each row's first mark, or the row's length if it has none."""
    count = prod(marks.shape[1:])
    return device.xp.min(device.xp.where(marks, device.put(np.arange(count)), count), axis=1)


def widened(reading: Array, positions: int, device: Device) -> Array:
    """Add empty positions at the end, up to that many in all."""
    rows, own, width = reading.shape
    if own >= positions:
        return reading
    empty = np.full((rows, positions - own, width), NOTHING, np.float32)
    empty[..., LEAD] = 0
    return device.xp.concat([reading, device.put(empty)], axis=1)
