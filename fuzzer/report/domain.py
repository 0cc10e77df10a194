"""The domain in words, so that the user can see what will be searched."""

from collections.abc import Iterator

from fuzzer.inputs import shape_text
from fuzzer.report.wording import counted, listing, norm_name
from mutators.domain import (
    DerivedDomain,
    Feature,
    InputDomain,
    PictureDomain,
    TableDomain,
    TextDomain,
    TokenDomain,
)
from mutators.domain.picture import SPECKS

_MOST_FEATURES = 24
_MOST_CHOICES = 8


def domain_lines(space: InputDomain) -> Iterator[str]:
    head = f"{space.name} {space.dtype}{shape_text(space.shape)}"
    ball = "any distance from its seed"
    if isinstance(space.epsilon, tuple):
        ball = "each feature near its seed"
    elif isinstance(space, TokenDomain):
        edits = "" if space.epsilon is None else counted(int(space.radius), "edit")
        ball = edits and f", within {edits} of its seed"
    elif space.epsilon is not None:
        ball = f"within {space.epsilon:g} of its seed ({norm_name(space.norm)})"
    if isinstance(space, DerivedDomain):
        yield f"{head}: the {space.rule} of {space.source}"
    elif not space.varies:
        yield f"{head}: frozen" + ("" if space.frozen else ", as it has no room to vary")
    elif isinstance(space, TextDomain):
        lengths = f"{space.min_length} to {space.max_length} characters"
        yield f"{space.name}: text of {lengths}, from an alphabet of {len(space.vocabulary)}{ball}"
    elif isinstance(space, TokenDomain):
        kept = f", keeping {', '.join(map(str, space.protected))}" * bool(space.protected)
        tokens = f"{space.min_length} to {space.max_length} tokens from {_span(*space.span, True)}"
        yield f"{head}: {tokens}, padded with {space.pad}{kept}{ball}"
    elif isinstance(space, TableDomain):
        yield f"{head}: {ball}"
        for column, feature in enumerate(space.features[:_MOST_FEATURES]):
            near = ""
            if isinstance(space.epsilon, tuple) and (space.free & space.is_number)[column]:
                radius = space.epsilon[column] // 1 if feature.whole else space.epsilon[column]
                near = f", within {radius:g}" if radius else ", too narrow to move"
            low, high = (end[column] for end in space.bounds)
            yield f"  {feature.name}: {_feature(feature, low, high)}{near}"
        if space.size > _MOST_FEATURES:
            yield f"  and {space.size - _MOST_FEATURES} more features"
    else:
        if isinstance(space, PictureDomain):
            ball = _constraint(space) + f", {ball}" * (space.epsilon is not None)
        by_channel = ", by channel" * isinstance(space.low, tuple)
        yield f"{head}: {_span(*space.span, space.whole)}{by_channel}, {ball}"


def _constraint(space: PictureDomain) -> str:
    spot = "{} by {}".format(*space.spot)
    return {
        "natural": "changed only as a camera could",
        "lighting": "made evenly lighter or darker",
        "patch": f"changed in one patch of {spot}",
        "dirt": f"darkened in {SPECKS} specks of {spot}",
    }[space.constraint]


def _feature(feature: Feature, low: float, high: float) -> str:
    if feature.frozen:
        return "frozen"
    if feature.group:
        return f"one-hot in {feature.group}"
    values = _span(low, high, feature.whole) + ", whole" * feature.whole
    if feature.choices:
        values = listing(list(map(feature.text, feature.choices)), _MOST_CHOICES)
    return values + ", or missing" * feature.missing


def _span(low: float, high: float, whole: bool) -> str:
    return f"{low:.15g} to {high:.15g}" if whole else f"{low:.7g} to {high:.7g}"
