"""An input whose elements are named features, each with its own type and limits."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mutators.device import Device
from mutators.domain.tensor import InputDomain

DATE_DTYPE = "datetime64[us]"
_MILLISECONDS_IN_A_DAY = 86_400_000
_SLACK = 1e-3  # Of a whole step, for rounding.
_MOST_CHANGES_SHOWN = 8


@dataclass(frozen=True)
class Feature:
    name: str
    whole: bool = False
    frozen: bool = False
    missing: bool = False
    """Whether it may be NaN."""
    choices: tuple[float, ...] = ()
    """For a category: the numbers that the model may be given."""
    labels: tuple[Any, ...] = ()
    """For a category that the model takes as a code: what each code stands for."""
    group: str | None = None
    """Exactly one feature of a one-hot group is 1."""
    dtype: str | None = None
    """The pandas dtype in which a Python function gets it."""
    unseen: tuple[float, ...] = ()
    """Those of its choices that the model was not trained on."""

    @property
    def known(self) -> tuple[float, ...]:
        return tuple(choice for choice in self.choices if choice not in self.unseen)

    def categorical(self, codes: np.ndarray) -> Any:
        """Give coded values to pandas. An unseen category exists only where a row has it."""
        column = self._categories.take(_places(codes), allow_fill=True)
        absent = [self.labels[int(code)] for code in self.unseen if code not in codes]
        return column.remove_categories(absent) if absent else column

    def named(self, codes: np.ndarray, shares_strings: bool) -> Any:
        """Give the labels of coded values, in the feature's dtype."""
        import pandas as pd

        if self._words is None:
            return pd.Series(self.categorical(codes)).astype(self.dtype)
        words = self._shared_words if shares_strings else self._words
        return pd.Series(words.take(_places(codes), allow_fill=True), dtype=words.dtype)

    @cached_property
    def _categories(self) -> Any:
        import pandas as pd

        return pd.Categorical(self.labels, self.labels)

    @cached_property
    def _words(self) -> Any:
        """Its labels as an array, if they are given as strings."""
        import pandas as pd

        if self.dtype not in (None, "str", "string", "object"):
            return None
        return pd.Series(self._categories).astype(self.dtype or "str").array

    @cached_property
    def _shared_words(self) -> Any:
        """The same as Python's strings. From Arrow's, an encoder would make one for each cell."""
        import pandas as pd

        is_arrow = isinstance(self._words.dtype, pd.StringDtype) and self._words.dtype == "str"
        return self._words.astype(pd.StringDtype("python", np.nan)) if is_arrow else self._words

    @property
    def is_date(self) -> bool:
        """Whether its numbers are days since 1970."""
        return not self.labels and (self.dtype or "").startswith("datetime")

    def text(self, value: float) -> str:
        if np.isnan(value):
            return "missing"
        if self.labels:
            return repr(self.labels[int(value)])
        if self.is_date:
            return str(np.datetime_as_string(_moments(value), "D" if value % 1 == 0 else "ms"))
        return str(int(value)) if self.whole else str(value)


@dataclass(frozen=True)
class TableDomain(InputDomain):
    """The valid rows of a table.

    The ball bounds only numbers: a category or a gap has no distance.
    """

    features: tuple[Feature, ...] = ()
    keeps_gaps: bool = False
    """Whether a row has exactly its seed's missing values."""
    counts: tuple[int, ...] = ()
    """The columns that hold whole numbers in the user's units, and so fractions in the model's."""

    @property
    def needs_host(self) -> bool:
        return True

    @cached_property
    def whole(self) -> np.ndarray:
        return self._flags("whole") | self.is_integer

    @cached_property
    def least_steps(self) -> np.ndarray:
        """Per column: the step from one valid value to the next; 0 for a float."""
        is_count = np.isin(np.arange(self.size), self.counts)
        return np.where(is_count, 1 / abs(self.per_element(self.std)), self.whole)

    @cached_property
    def free(self) -> np.ndarray:
        return ~(self._flags("frozen") | self.frozen)

    @cached_property
    def may_miss(self) -> np.ndarray:
        return self._flags("missing") & self.free & (not self.keeps_gaps)

    @cached_property
    def is_number(self) -> np.ndarray:
        return ~(self._flags("choices") | self._flags("group"))

    @cached_property
    def groups(self) -> list[np.ndarray]:
        columns = defaultdict(list)
        for column, feature in enumerate(self.features):
            if feature.group:
                columns[feature.group].append(column)
        return [np.array(each) for each in columns.values() if self.free[each].all()]

    @cached_property
    def categories(self) -> dict[int, np.ndarray]:
        """The sorted, known choices of each category that can vary, by column."""
        return {
            column: np.sort(np.array(feature.known or feature.choices, self.dtype))
            for column, feature in enumerate(self.features)
            if feature.choices and self.free[column]
        }

    @cached_property
    def unseen(self) -> dict[int, np.ndarray]:
        """The unseen choices of each category that has any and can vary, by column."""
        unseen = {column: self.features[column].unseen for column in self.categories}
        return {column: np.array(each, self.dtype) for column, each in unseen.items() if each}

    @cached_property
    def reaches(self) -> np.ndarray:
        can_step = self.radius >= self.least_steps * (1 - _SLACK)
        return super().reaches * (self.free & self.is_number & can_step)

    @property
    def varies(self) -> bool:
        swaps = [*self.groups, *self.categories.values()]
        can_swap = bool(self.unseen) or any(len(each) > 1 for each in swaps)
        return self.reach > 0 or bool(self.may_miss.any()) or can_swap

    def present(self, rows: np.ndarray, shares_strings: bool = False) -> Any:
        """Give a data frame. If it `shares_strings`, pandas keeps them in Python, not in Arrow."""
        import pandas as pd

        columns = {}
        for feature, values in zip(self.features, rows.reshape(len(rows), -1).T, strict=True):
            if feature.labels:
                columns[feature.name] = feature.named(values, shares_strings)
                continue
            dtype = feature.dtype or "int64"
            if feature.is_date:
                zone = getattr(pd.api.types.pandas_dtype(dtype), "tz", None)
                dates = pd.Series(_moments(values)).dt.tz_localize("UTC").dt.tz_convert(zone)
                columns[feature.name] = dates.astype(dtype)
                continue
            holds_all = (feature.whole and not feature.missing) or "float" in dtype.lower()
            dtype = dtype if holds_all else "float64"
            # A Series for each column would cost more than most models do.
            is_plain = dtype in np.sctypeDict
            columns[feature.name] = (values if is_plain else pd.Series(values)).astype(dtype)
        return pd.DataFrame(columns, copy=False)

    def absorb(self, given: Any, instead: np.ndarray) -> np.ndarray:
        if not hasattr(given, "columns"):
            return super().absorb(given, instead)
        import pandas as pd

        columns = []
        for feature in self.features:
            column = given[feature.name]
            if feature.labels:
                codes = column.astype(object).map({v: n for n, v in enumerate(feature.labels)})
                if (unknown := column[codes.isna() & column.notna()]).size:
                    raise ValueError(f"{unknown.iloc[0]!r} is no category of {feature.name}")
                column = codes
            elif feature.is_date:
                column = (column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta(days=1)
            columns.append(column.to_numpy(float, na_value=np.nan))
        return super().absorb(np.stack(columns, axis=1), instead)

    def describe(self, row: np.ndarray, seed: np.ndarray) -> str | None:
        row, seed = row.ravel(), seed.ravel()
        changed = np.flatnonzero((row != seed) & ~(np.isnan(row) & np.isnan(seed)))
        shown = ((self.features[n], row[n], seed[n]) for n in changed[:_MOST_CHANGES_SHOWN])
        changes = (f"{f.name} = {f.text(now)} (was {f.text(was)})" for f, now, was in shown)
        rest = len(changed) - _MOST_CHANGES_SHOWN
        text = ", ".join(changes)
        return f"{text} and {rest} more" if rest > 0 else text or None

    def project(self, values: np.ndarray, seeds: np.ndarray, device: Device) -> np.ndarray:
        gaps, seed_gaps = np.isnan(values), np.isnan(seeds)
        steps = (self.reaches > 0) & ~gaps & ~seed_gaps
        centres = np.where(seed_gaps, self.bounds[0], seeds)
        rows = super().project(np.where(steps, values, centres), centres, device)
        if seed_gaps.any():
            filled = np.clip(np.where(self.whole, np.round(values), values), *self.bounds)
            np.copyto(rows, filled, where=seed_gaps, casting="unsafe")
        if self.counts:
            columns = np.array(self.counts)
            rows[..., columns] = self._counted(rows[..., columns], centres[..., columns], columns)
        for column, choices in self.categories.items():
            above = np.searchsorted(choices, values[..., column].astype(self.dtype))
            rows[..., column] = choices[above.clip(max=len(choices) - 1)]
        for column, choices in self.unseen.items():  # No other value is rounded to one of these.
            for choice in choices:
                rows[..., column][values[..., column] == choice] = choice
        for columns in self.groups:
            hottest = np.nan_to_num(values[..., columns]).argmax(axis=-1, keepdims=True)
            rows[..., columns] = hottest == np.arange(len(columns))
            gaps[..., columns] = False
        np.copyto(rows, seeds, where=~self.free | ((gaps | seed_gaps) & ~self.may_miss))
        if self.may_miss.any():
            rows[gaps & self.may_miss] = np.nan
        return rows

    def _counted(self, values: np.ndarray, seeds: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Make values whole in the user's units, toward the seed, to keep to the range and ball."""
        mean, std = (np.broadcast_to(each, self.size)[columns] for each in (self.mean, self.std))
        start, end = np.round(seeds * std + mean), values * std + mean
        steps = np.trunc(end - start + np.sign(end - start) * _SLACK)
        # In the dtype that standardised the seeds, so that one number gives one value.
        numbers, mean, std = (
            each.astype(self.working_dtype) for each in (start + steps, mean, std)
        )
        low, high = (each[columns] for each in self.bounds)
        return np.clip((numbers - mean) / std, low, high)

    def _flags(self, attribute: str) -> np.ndarray:
        return np.array([bool(getattr(feature, attribute)) for feature in self.features])


def _places(codes: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(codes), -1, codes).astype(np.intp)


def _moments(days: Any) -> np.ndarray:
    return np.round(np.asarray(days, float) * _MILLISECONDS_IN_A_DAY).astype("datetime64[ms]")
