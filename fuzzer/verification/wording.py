"""Say a row's values in the user's own columns and category names."""

from collections.abc import Mapping

from fuzzer.properties.region import Region


def in_words(region: Region, values: Mapping[int, float]) -> str:
    features = [each for space in region.domain.inputs for each in getattr(space, "features", ())]
    if len(features) != len(region.low):
        return ", ".join(f"x[{n}] = {value:g}" for n, value in values.items())
    return ", ".join(f"{features[n].name} = {features[n].text(x)}" for n, x in values.items())
