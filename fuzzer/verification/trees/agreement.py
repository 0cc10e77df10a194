"""Refuse what was read from a model, unless it gives the library's own outputs."""

import numpy as np

from fuzzer.errors import InputError
from fuzzer.properties.region import Region
from fuzzer.targets.model import Model
from fuzzer.verification.running import flat_outputs
from fuzzer.verification.trees.calibration import Calibrated
from fuzzer.verification.trees.labels import in_own_order
from fuzzer.verification.trees.links import ROUNDINGS, Scorer
from fuzzer.verification.wording import in_words


def require_agreement(
    model: Model, region: Region, read: Scorer, rows: np.ndarray, found: tuple[np.ndarray, ...]
) -> None:
    """`found` has the rows' margins, and the very allowance for rounding that the proofs make."""
    theirs = in_own_order(flat_outputs(model, region, rows), read)
    if (failed := np.isnan(theirs).any(axis=1)).any():
        raise InputError(
            f"{model.name} raises an error or gives NaN on the valid input "
            f"{in_words(region, dict(enumerate(rows[failed.argmax()])))}. Narrow the spec."
        )
    scores = theirs[:, :-1] if read.link.decides else theirs
    if not (
        theirs.shape[1] == read.output_count
        and _scores_agree(read, scores, *found)
        and _picks_agree(read, theirs, *found)
        and _labels_agree(read, theirs[:, -1], *found)
    ):
        raise InputError(
            f"What was read from {model.name} does not give its library's outputs, so a "
            "proof about it would mean nothing. Search it with `fuzz run --objective property`."
        )


def _labels_agree(read: Scorer, theirs: np.ndarray, margins: np.ndarray, error: np.ndarray) -> bool:
    if not read.link.labels:
        return True
    scores = margins @ read.link.class_weights(margins.shape[1]).T
    is_best = scores + 2 * error.max() >= scores.max(axis=1, keepdims=True)
    return bool((is_best & (theirs[:, None] == read.link.labels)).any(axis=1).all())


def _scores_agree(read: Scorer, theirs: np.ndarray, margins: np.ndarray, error: np.ndarray) -> bool:
    link, limits = read.link, np.finfo(read.dtype)
    largest = error.max(axis=-1, keepdims=True)
    if link.kind == "argmax":
        chosen = np.take_along_axis(margins, theirs.astype(int), axis=1)
        return bool((margins <= chosen + 2 * largest).all())
    if link.kind == "softmax":
        relative = 4 * largest / link.divisor + (ROUNDINGS + margins.shape[1]) * limits.eps
        return np.allclose(theirs, link.outputs(margins), relative, limits.tiny)
    if isinstance(link, Calibrated):
        theirs = theirs[:, 1]
        least, most = (
            sum(link.share(n, own, side, read.dtype) for n, own in enumerate(ends.T))
            + side * len(link.members) * np.finfo(float).eps
            for side, ends in ((-1, margins - error), (1, margins + error))
        )
    else:
        signed = np.hstack([-margins, margins]) if link.pair else margins
        least, most = (link.envelope(signed + side * error, side, read.dtype) for side in (-1, 1))
    return bool(((least <= theirs) & (theirs <= most)).all())


def _picks_agree(read: Scorer, theirs: np.ndarray, margins: np.ndarray, error: np.ndarray) -> bool:
    if not (pick := read.link.pick):
        return True
    scores, (low, high) = pick.scores(margins, theirs), pick.thresholds(read.dtype)
    room = error[..., 0] * pick.is_on_margin
    is_picked = theirs[:, -1] == pick.position
    return bool(np.where(is_picked, scores + room >= low, scores - room < high).all())
