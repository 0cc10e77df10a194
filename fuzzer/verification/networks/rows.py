"""Converts between a region's float64 rows and what the network is really given."""

import numpy as np

from fuzzer.properties.region import Region
from fuzzer.verification.deadline import Undecided
from fuzzer.verification.networks.regions import Regions


def covering(region: Region) -> Regions:
    """All that the model can be given for the region's rows, once they are cast to float32."""
    if region.missing.any():
        raise Undecided("an input may be missing, and a network then gives NaN")
    with np.errstate(over="ignore"):
        low = np.minimum(region.low, region.low.astype(np.float32))
        high = np.maximum(region.high, region.high.astype(np.float32))
    if not np.isfinite(high - low).all():
        raise Undecided("an input has no finite limits")
    box, free = Regions.boxes(low, high), np.flatnonzero(region.low < region.high)
    for ball in region.balls:
        centre = box.centre[0].copy()
        centre[ball.columns] = ball.centre
        if np.isin(free, ball.columns).all() and box.contain(centre).all():
            cast = np.linalg.norm(np.maximum(-low, high), ball.norm) * 2.0**-23
            return Regions.balls(centre, ball.radius + cast, ball.norm, low, high)
    return box


def nearest_row(region: Region, point: np.ndarray) -> np.ndarray:
    """A row near the point that the model's dtypes hold exactly, where the region has one."""
    point = np.clip(np.where(region.whole, np.rint(point), point), region.low, region.high)
    inward = (region.low + region.high) / 2
    for ball in region.balls:
        inward[ball.columns], steps = ball.centre, point[ball.columns] - ball.centre
        steps *= min(1, ball.radius * (1 - 1e-6) / (np.linalg.norm(steps, ball.norm) or 1))
        point[ball.columns] = ball.centre + np.where(
            region.whole[ball.columns], np.trunc(steps), steps
        )
    near = point.astype(np.float32)
    is_further = abs(near - inward) > abs(point - inward)
    near = np.where(is_further, np.nextafter(near, inward.astype(np.float32)), near)
    is_wide = np.concatenate([np.full(s.size, s.dtype != "float32") for s in region.domain.inputs])
    is_wide = np.r_[is_wide, is_wide[list(region.varied)]]
    return np.where(is_wide | (near < region.low) | (near > region.high), point, near)
