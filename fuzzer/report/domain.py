"""The domain in words, so that the user can see what will be searched."""

from collections.abc import Iterator

from fuzzer.inputs import shape_text
from mutators.domain import (
    DerivedDomain,
    Feature,
    InputDomain,
    TableDomain,
    TextDomain,
    TokenDomain,
)

_NORMS = {"inf": "L-infinity", "2": "L2", "1": "L1"}
_MOST_FEATURES = 24
_MOST_CHOICES = 8


def domain_lines(space: InputDomain) -> Iterator[str]:
    head = f"{space.name} {space.dtype}{shape_text(space.shape)}"
    ball = "any distance from its seed"
    if space.epsilon is not None:
        ball = f"within {space.epsilon:g} of its seed ({_NORMS[space.norm]})"
    if isinstance(space, DerivedDomain):
        yield f"{head}: the {space.rule} of {space.source}"
    elif not space.varies:
        yield f"{head}: frozen" + ("" if space.frozen else ", as it has no room to vary")
    elif isinstance(space, TextDomain):
        lengths = f"{space.min_length} to {space.max_length} characters"
        yield f"{space.name}: text of {lengths}, from an alphabet of {len(space.vocabulary)}"
    elif isinstance(space, TokenDomain):
        kept = f", keeping {', '.join(map(str, space.protected))}" * bool(space.protected)
        tokens = f"{space.min_length} to {space.max_length} tokens from {_span(*space.span, True)}"
        yield f"{head}: {tokens}, padded with {space.pad}{kept}"
    elif isinstance(space, TableDomain):
        yield f"{head}: {ball}"
        for feature, low, high in list(zip(space.features, *space.bounds, strict=True))[
            :_MOST_FEATURES
        ]:
            yield f"  {feature.name}: {_feature(feature, low, high)}"
        if space.size > _MOST_FEATURES:
            yield f"  and {space.size - _MOST_FEATURES} more features"
    else:
        by_channel = ", by channel" * isinstance(space.low, tuple)
        yield f"{head}: {_span(*space.span, space.whole)}{by_channel}, {ball}"


def _feature(feature: Feature, low: float, high: float) -> str:
    if feature.frozen:
        return "frozen"
    if feature.group:
        return f"one-hot in {feature.group}"
    values = _span(low, high, feature.whole) + ", whole" * feature.whole
    if feature.choices:
        rest = len(feature.choices) - _MOST_CHOICES
        values = ", ".join(
            map(feature.text, feature.choices[:_MOST_CHOICES])
        ) + f" and {rest} more" * (rest > 0)
    return values + ", or missing" * feature.missing


def _span(low: float, high: float, whole: bool) -> str:
    return f"{low:.15g} to {high:.15g}" if whole else f"{low:.7g} to {high:.7g}"
