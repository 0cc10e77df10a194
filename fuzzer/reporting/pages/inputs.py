"""Versions of one input side by side, in the way that suits its kind."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

import numpy as np

from fuzzer.reporting.pages.charts import Axis, Chart, Line
from fuzzer.reporting.pages.figures import number
from fuzzer.reporting.pages.pictures import Picture, photo, signed_map
from fuzzer.reporting.pages.sounds import Sound, playable
from fuzzer.reporting.previews import pixels
from fuzzer.triage.diffs import text_pieces
from mutators.device import Batch
from mutators.domain import (
    DerivedDomain,
    Domain,
    Feature,
    InputDomain,
    SoundDomain,
    TableDomain,
    TextDomain,
    TokenDomain,
)
from mutators.domain.tensor import planes

_SAME = "The seed is not mutated here."
_MOST_INPUTS = 6
_MOST_CELLS = 12
_MOST_PLOTTED_CELLS = 5
_MOST_POINTS = 300
_LONGEST_KEPT, _MOST_RUNS = 240, 120
_FLAT_PICTURES = range(14, 33)
"""The sides of the small square pictures that models often take as one row."""

Versions = Mapping[str, np.ndarray]
"""By title: the seed, what it became, and any further rows."""
Run = tuple[str, bool]
"""A stretch of text, and whether it differs."""


@dataclass(frozen=True)
class Element:
    name: str
    values: list[str]
    differs: list[bool]
    """Each from the version before it."""
    change: str


@dataclass(frozen=True)
class InputView:
    name: str
    titles: list[str]
    note: str = ""
    pictures: list[Picture] = field(default_factory=list)
    sounds: list[Sound] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    elements: list[Element] = field(default_factory=list)
    texts: list[list[Run]] = field(default_factory=list)


def input_views(domain: Domain, versions: Mapping[str, Batch]) -> list[InputView]:
    """Show single rows, which have no batch axis. The inputs that vary come first."""
    spaces = [s for s in domain.inputs if s.size and not isinstance(s, DerivedDomain)]
    spaces.sort(key=lambda space: not space.varies)
    with np.errstate(all="ignore"):
        return [
            _view(space, {title: row[space.name] for title, row in versions.items()})
            for space in spaces[:_MOST_INPUTS]
        ]


def _view(space: InputDomain, versions: Versions) -> InputView:
    view = InputView(space.name, list(versions))
    if isinstance(space, TokenDomain):
        texts = _texts(space, tokens := list(versions.values()))
        if np.array_equal(tokens[0], tokens[1]):
            return replace(view, titles=view.titles[1:], texts=texts[1:], note=_SAME)
        return replace(view, texts=texts)
    rows = np.stack([each.ravel() for each in versions.values()])
    differs = (rows[1:] != rows[:-1]) & ((rows[1:] == rows[1:]) | (rows[:-1] == rows[:-1]))
    change = np.nan_to_num(rows[1].astype(float) - rows[0])
    is_table = isinstance(space, TableDomain)
    note = _SAME
    if not (is_table or differs.any()) and space.size <= _MOST_CELLS:
        return replace(view, note=f"{', '.join(map(str, rows[1]))}, as in the seed.")
    if count := int(differs[0].sum()):
        note = f"{count:,} of {space.size:,} {'features' if is_table else 'values'} changed"
        note += "." if is_table else f", by up to {number(abs(change).max(), 3)}."
    if space.image:
        pictures = [photo(title, pixels(space, row)) for title, row in versions.items()]
        by_channel = planes(change[None], space)[0]
        low, high = by_channel.min(axis=(0, 3)), by_channel.max(axis=(0, 3))
        pictures = _with_difference(pictures, np.where(high >= -low, high, low))
        return replace(view, note=note, pictures=pictures)
    if isinstance(space, SoundDomain):
        sounds = [playable(title, space, row) for title, row in versions.items()][not count :]
        view = _signal(view, rows.astype(float), change, space.rate)
        return replace(view, note=note, sounds=sounds)
    most = _MOST_CELLS
    if not is_table and space.size > _MOST_CELLS:
        view, most = _plotted(view, space, rows.astype(float), change), _MOST_PLOTTED_CELLS
    elements = _elements(space, rows, differs, change, most)
    if len(elements) < count:
        note += f" The table has the {len(elements)} that moved furthest."
    return replace(view, note=note, elements=elements)


def _with_difference(pictures: list[Picture], change: np.ndarray) -> list[Picture]:
    """Picture the versions and their difference. A seed that did not change is shown once."""
    if not change.any():
        return pictures[1:]
    return [*pictures[:2], signed_map("Difference", change / abs(change).max()), *pictures[2:]]


def _elements(
    space: InputDomain, rows: np.ndarray, differs: np.ndarray, change: np.ndarray, most: int
) -> list[Element]:
    """Tabulate the elements that moved furthest for their range, then a table's other ones."""
    low, high = space.bounds
    moved = np.where(differs.any(axis=0), abs(change) / np.maximum(high - low, 1e-30), -1)
    features: Sequence[Feature] = getattr(space, "features", ())
    elements = []
    for column in np.argsort(-moved, kind="stable")[:most].tolist():
        if moved[column] < 0 and not features and space.size > most:
            break
        place = ", ".join(map(str, np.unravel_index(column, space.shape or (1,))))
        feature = features[column] if features else Feature(f"{space.name}[{place}]")
        is_step = change[column] and not (feature.choices or feature.labels)
        step = ("+" if change[column] > 0 else "") + number(change[column]) if is_step else ""
        values = [feature.text(value) for value in rows[:, column]]
        elements.append(Element(feature.name, values, [False, *differs[:, column].tolist()], step))
    return elements


def _plotted(
    view: InputView, space: InputDomain, rows: np.ndarray, change: np.ndarray
) -> InputView:
    """Plot a square heat map if it has two axes or more, and otherwise a signal."""
    rows, side = np.nan_to_num(rows, posinf=0, neginf=0), math.isqrt(space.size)
    lengths = [length for length in space.shape if length > 1]
    if len(lengths) > 1 or (side in _FLAT_PICTURES and side**2 == space.size):
        grids = rows.reshape(len(rows), lengths[0] if len(lengths) > 1 else side, -1)
        grays = np.rint(255 * (grids - rows.min()) / (np.ptp(rows) or 1)).astype(np.uint8)
        pictures = [photo(*each) for each in zip(view.titles, grays, strict=True)]
        pictures = _with_difference(pictures, change.reshape(grids.shape[1:]))
        return replace(view, pictures=[replace(each, width=each.height) for each in pictures])
    return _signal(view, rows, change)


def _signal(view: InputView, rows: np.ndarray, change: np.ndarray, rate: int = 1) -> InputView:
    """Plot the rows against their places, or against seconds if they have a `rate`."""
    x = Axis.linear(0, (len(change) - 1) / rate, widened=False, least_step=1 / rate)
    tones = ("muted", "bad", "accent")
    # The seed is drawn last, so that the others show only where they differ.
    groups = {"Values": list(zip(view.titles, rows, tones, strict=False))[::-1]}
    groups |= {"Difference": [("Difference", change, "bad")]} if change.any() else {}
    charts = []
    for title, group in groups.items():
        lines = [Line(label, *_envelope(values, rate), tone) for label, values, tone in group]
        ends = min(each.y.min() for each in lines), max(each.y.max() for each in lines)
        charts.append(Chart(title, x, Axis.linear(*ends), lines))
    return replace(view, charts=charts)


def _envelope(values: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Reduce a signal to few enough points to draw, with every peak kept."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values)) / rate, values
    starts = np.arange(0, len(values), -(-2 * len(values) // _MOST_POINTS))
    ends = [pool.reduceat(values, starts) for pool in (np.minimum, np.maximum)]
    return starts.repeat(2) / rate, np.column_stack(ends).ravel()


def _texts(space: TokenDomain, rows: list[np.ndarray]) -> list[list[Run]]:
    """Mark the first version against the second, and each other against the one before."""
    if isinstance(space, TextDomain):
        words = [text_pieces(space.present(row[None])[0]) for row in rows]
    else:
        words = [[f"{token:.0f} " for token in row[row != space.pad].tolist()] for row in rows]
    return [_marked(own, words[n - 1 if n else 1]) for n, own in enumerate(words)]


def _marked(words: list[str], others: list[str]) -> list[Run]:
    # Without its rule for common words, the matcher takes quadratic time.
    matcher = SequenceMatcher(None, words, others, autojunk=len(others) > 4 * _LONGEST_KEPT)
    runs = [
        (_shortened("".join(words[start:stop])), kind != "equal")
        for kind, start, stop, _, _ in matcher.get_opcodes()
        if stop > start
    ]
    return runs[:_MOST_RUNS] + ([(" [\u2026]", False)] if len(runs) > _MOST_RUNS else [])


def _shortened(text: str) -> str:
    half = _LONGEST_KEPT // 2
    return text if len(text) <= _LONGEST_KEPT else f"{text[:half]} [\u2026] {text[-half:]}"
