"""CatBoost's splits, as decision diagrams over the user's columns.

Beside numbers and single categories, it splits on counters (CTRs): statistics of the training rows
that share a combination of categories and of sides of other splits. A counter is tabulated over all
the valid combinations.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from fuzzer.errors import InputError
from fuzzer.verification.trees.diagrams import Diagram, Listed, Step, diagram_of
from fuzzer.verification.trees.ensemble import last_cast_to

_MULTIPLIER = np.uint64(0x4906BA494954CB65)  # Of the hash of a combination.
_MOST_COMBINATIONS = 4_000_000
_Table = tuple[list[Listed | Step], np.ndarray]
"""The axes of the combinations, and a value for each."""


class Splits:
    def __init__(
        self,
        document: dict[str, Any],
        places: Sequence[int],
        categories: Mapping[int, tuple[np.ndarray, Sequence[str]]],
    ) -> None:
        """`places` has each feature's column. `categories` has a feature's numbers and names."""
        info, self._places, self._tables = (
            document["features_info"],
            places,
            document.get("ctr_data", {}),
        )
        self._floats = {each["feature_index"]: each for each in info.get("float_features", ())}
        hashes = {each["value"]: each["hash"] for each in info.get("cat_features_hash") or ()}
        self._listed, self._hashes = {}, {}
        for each in info.get("categorical_features", ()):
            index, feature = each["feature_index"], each["flat_feature_index"]
            numbers, names = categories[feature]
            self._listed[index] = Listed(places[feature], numbers)
            self._hashes[index] = np.array([hashes[n] for n in names], np.uint32).view(np.int32)
        # Splits are numbered through the borders of numbers, single categories, and counters.
        self._first_counter = sum(len(each.get("borders") or ()) for each in self._floats.values())
        self._first_counter += sum(
            len(each.get("values", ())) for each in info.get("categorical_features", ())
        )
        self._counters = [each for each in info.get("ctrs", ()) for _ in each["borders"]]
        self._elements = {each["identifier"]: each["elements"] for each in self._counters}
        self._counts = cache(self._counted)

    def diagram(self, split: dict[str, Any]) -> Diagram:
        if split["split_type"] == "FloatFeature":
            return [self._border(split)]
        if split["split_type"] == "OneHotFeature":
            index = split["cat_feature_index"]
            return diagram_of(self._hashes[index] == split["value"], [self._listed[index]])
        if split["split_type"] != "OnlineCtr":
            raise InputError(f"No proof covers CatBoost's {split['split_type']}. Fuzz the model.")
        axes, values = self._counter(self._counters[split["split_index"] - self._first_counter])
        return diagram_of(values > np.float32(split["border"]), axes)

    def _border(self, split: dict[str, Any]) -> Step:
        feature = self._floats[split["float_feature_index"]]
        return Step(
            self._places[feature["flat_feature_index"]],
            threshold=float(last_cast_to(np.array(split["border"], np.float32))),
            gap_goes_left=not (feature["has_nans"] and feature["nan_value_treatment"] == "AsTrue"),
        )

    def _counter(self, counter: dict[str, Any]) -> _Table:
        axes, counts = self._counts(counter["identifier"])
        kind, target = counter["ctr_type"], counter["target_border_idx"]
        if kind in ("Counter", "FeatureFreq"):
            total = self._tables[counter["identifier"]]["counter_denominator"]
            good, total = counts[..., 0], np.where(counts[..., 0], total, 0)
        elif kind in ("Borders", "Buckets"):
            good = counts[..., target + 1 :].sum(-1) if kind == "Borders" else counts[..., target]
            total = counts.sum(-1)
        else:  # A mean of the target, as its sum and its count.
            good, total = counts[..., 0], counts[..., 1]
        top, bottom, shift, scale = (
            np.float32(counter[key])
            for key in ("prior_numerator", "prior_denomerator", "shift", "scale")
        )
        with np.errstate(all="ignore"):
            return axes, ((good.astype("f") + top) / (total.astype("f") + bottom) + shift) * scale

    def _counted(self, identifier: str) -> _Table:
        """Look up what training has counted for each combination. An unseen one has zeros."""
        axes, keys = self._combinations(self._elements[identifier])
        cells, stride = (self._tables[identifier][key] for key in ("hash_map", "hash_stride"))
        seen = np.array(list(map(int, cells[::stride])), np.uint64)
        counts = np.column_stack([cells[n::stride] for n in range(1, stride)])
        order = seen.argsort()
        found = order[seen.searchsorted(keys, sorter=order).clip(max=len(seen) - 1)]
        return axes, counts[found] * (seen[found] == keys)[..., None]

    def _combinations(self, elements: Sequence[dict[str, Any]]) -> _Table:
        """Hash each combination."""
        parts: list[tuple[Listed | Step, np.ndarray]] = []
        for each in elements:
            if "float_feature_index" in each:
                parts.append((self._border(each), np.arange(2)))
                continue
            hashes = self._hashes[each["cat_feature_index"]]
            values = hashes == each["value"] if "value" in each else hashes
            parts.append((self._listed[each["cat_feature_index"]], values))
        sizes = {axis: len(values) for axis, values in parts}
        if prod(sizes.values()) > _MOST_COMBINATIONS:
            raise InputError(
                f"This CatBoost model counts over {_MOST_COMBINATIONS:,} combinations "
                'of categories at once, which no proof covers. List fewer "values" in the spec.'
            )
        axes, keys = sorted(sizes, key=sizes.__getitem__), np.zeros([1] * len(sizes), np.uint64)
        for axis, values in parts:
            shape = [-1 if each == axis else 1 for each in axes]
            signed = values.astype(np.int64).view(np.uint64).reshape(shape)
            keys = _MULTIPLIER * (keys + _MULTIPLIER * signed)
        return axes, keys
