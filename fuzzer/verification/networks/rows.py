"""Converts a region of float64 rows to what the network is really given."""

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
