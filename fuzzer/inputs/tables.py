"""Turn a table's columns into the numbers that a model takes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import (
    Entry,
    InputSpec,
    are_numbered,
    category_key,
    identifier,
    numbered_features,
    plain,
)
from fuzzer.inputs.csv import read_csv, require_clear
from fuzzer.inputs.dates import days, held_dtype, parse_days, written_dtype
from fuzzer.inputs.media import WORKBOOKS
from fuzzer.inputs.notation import are_formatted_numbers
from fuzzer.inputs.unseen import with_more_categories

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?"}
_MOST_TYPOS = 0.25  # A column of numbers with fewer words than this is refused, not a category.
_LEAST_AMOUNT = 100
_TRUTHS = {"true": "1", "false": "0"}


def read_table(path: Path, specs: Sequence[InputSpec]) -> pd.DataFrame:
    if path.suffix.lower() in (".parquet", ".pq"):
        with as_input_error(f"{path} cannot be read as Parquet", "Save it again."):
            return pd.read_parquet(path).reset_index(drop=True)
    features = [feature for spec in specs for feature in spec.features or [Entry(spec.name)]]
    names = {plain(feature.column or feature.name): feature for feature in features}
    as_text = {name for name, feature in names.items() if feature.codes}
    if path.suffix.lower() in WORKBOOKS:
        from fuzzer.inputs.workbooks import read_workbook

        return read_workbook(path, names, as_text)
    return read_csv(path, names, as_text)


def find_columns(
    frame: pd.DataFrame, names: Iterable[str], origin: str
) -> Iterator["pd.Series[Any] | None"]:
    """Find each column by its exact name, or else by its plain one, or as an exporter names it."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    exported: dict[str, list[int]] = {}
    for place, title in enumerate(frame.columns):
        exported.setdefault(identifier(title), []).append(place)
        exact.setdefault(str(title), []).append(place)
        loose.setdefault(plain(title), []).append(place)
    for name in names:
        places = exact.get(str(name)) or loose.get(plain(name)) or exported.get(plain(name), [])
        if len(places) > 1:
            raise InputError(
                f"{origin} has {len(places)} columns called {name!r}. Rename or remove one."
            )
        yield frame.iloc[:, places[0]] if places else None


def table_seeds(
    frame: pd.DataFrame,
    specs: Sequence[InputSpec],
    takes_objects: bool,
    origin: str,
    takes_dates: bool = True,
    takes_unseen: bool = False,
) -> tuple[dict[str, np.ndarray], list[InputSpec]]:
    """One array per input, and the inputs with their features named and typed."""
    if frame.empty:
        raise InputError(f"{origin} is empty. Give at least one seed.")
    specs = specs or [InputSpec("x", "float64" if takes_objects else "float32", (None,))]
    arrays, completed = {}, []
    for spec in specs:
        features, columns = _columns_for(frame, spec, len(specs) == 1, origin)
        if takes_objects:
            is_typed = repeat("row" not in frame.attrs)
            features = tuple(map(_with_dates, features, columns, is_typed, repeat(takes_dates)))
            features = tuple(map(_as_in_seeds, features, columns, is_typed))
        if takes_unseen:
            features = tuple(map(_with_rare_categories, features, columns))
        values = [
            _numbers(column, each, frame.attrs, origin)
            for column, each in zip(columns, features, strict=True)
        ]
        arrays[spec.name] = np.stack(values, axis=1)
        shape = tuple(len(features) if length is None else length for length in spec.shape)
        if sum(length > 1 for length in shape) > 1:  # Pixels in columns are no table.
            arrays[spec.name], features = arrays[spec.name].reshape(-1, *shape), ()
        completed.append(replace(spec, shape=shape, features=features))
    return arrays, completed


def _columns_for(
    frame: pd.DataFrame, spec: InputSpec, is_only_input: bool, origin: str
) -> tuple[tuple[Entry, ...], list["pd.Series[Any]"]]:
    width = None if None in spec.shape else int(np.prod(spec.shape))  # type: ignore[arg-type]
    features = spec.features or ((Entry(spec.name),) if width == 1 else ())
    found = list(find_columns(frame, (each.column or each.name for each in features), origin))
    columns = [column for column in found if column is not None]
    if features and len(columns) == len(features):
        return features, columns
    has_header = not all(isinstance(name, int) for name in frame.columns)
    nameless = not has_header or (are_numbered(spec.features) and not columns)
    if nameless and is_only_input and width in (None, frame.shape[1]):
        features = spec.features or numbered_features(frame.shape[1])
        if has_header:
            features = tuple(
                replace(each, name=str(name))
                for each, name in zip(features, frame.columns, strict=True)
            )
        return features, [frame.iloc[:, place] for place in range(frame.shape[1])]
    if nameless:
        raise InputError(
            f"{origin} has {frame.shape[1]} columns, but {spec.name!r} takes {width} and the model "
            "does not name them. Keep only the inputs, in the model's order; name the label column "
            'with --labels; or name the columns in --spec ("name" or "column").'
        )
    absent = [
        each.column or each.name
        for each, column in zip(features, found, strict=True)
        if column is None
    ]
    raise InputError(
        f"{origin} has no column {', '.join(map(repr, absent[:5]))} (it has: "
        f"{', '.join(map(str, frame.columns[:30]))}). Add or rename it."
    )


def _with_dates(
    feature: Entry, column: "pd.Series[Any]", is_typed: bool, takes_dates: bool
) -> Entry:
    """Type a feature as a date if the seeds hold dates. A data frame's strings stay strings."""
    if feature.codes or feature.type not in (None, "date"):
        return feature
    dtype = held_dtype(column)
    if not (dtype or is_typed or pd.api.types.is_numeric_dtype(column)):
        words = column.dropna().drop_duplicates().astype(str).str.strip()
        dtype = written_dtype(words[~words.str.casefold().isin(_GAPS)])
        if dtype and not (takes_dates or feature.type):
            return replace(feature, type="category", unseen=False)
    return replace(feature, type="date", dtype=dtype) if dtype else feature


def _as_in_seeds(feature: Entry, column: "pd.Series[Any]", is_typed: bool) -> Entry:
    """Type a feature as the seeds have it, for a model that is given values and not codes."""
    if feature.type == "date":
        return feature
    if feature.codes or feature.values or pd.api.types.is_numeric_dtype(column):
        return replace(feature, dtype=str(column.dtype))
    found = column.dropna().drop_duplicates()
    if isinstance(column.dtype, pd.CategoricalDtype):
        found = pd.Series(column.cat.categories)
    elif is_typed:
        found = found.sort_values()
    else:  # In a text file, numbers can arrive as words, and so can gaps.
        found = found.astype(str).str.strip().drop_duplicates().sort_values()
        # A category that cannot be missing may well be called "?" or "None".
        takes_any_word = feature.type == "category" and feature.missing is False
        found = found[~found.str.casefold().isin({""} if takes_any_word else _GAPS)]
        if feature.type in ("int", "float") or found.empty or _are_numbers(found, feature):
            return feature
    codes = tuple(
        each if isinstance(each, str | int | float) else str(each) for each in found.tolist()
    )
    return replace(feature, codes=codes, dtype=str(column.dtype))


def _with_rare_categories(feature: Entry, column: "pd.Series[Any]") -> Entry:
    """Add the seeds' categories that the model lacks. Many would mean a wrong column or file."""
    is_named = any(isinstance(each, str) for each in feature.codes)
    if not is_named or feature.values or feature.unseen is False:
        return feature
    counts = column.dropna().astype(str).str.strip().value_counts().sort_index()
    words = pd.Series(counts.index)
    is_new = np.isnan(_codes(words, feature.codes)) & ~words.str.casefold().isin(_GAPS).to_numpy()
    is_rare = counts[is_new].sum() < _MOST_TYPOS * len(column)
    return with_more_categories(feature, words[is_new]) if is_rare else feature


def _are_numbers(distinct: "pd.Series[str]", feature: Entry) -> bool:
    """Whether the words among them are mistakes, to be refused, and not further categories."""
    numbers = _parse(distinct, False)
    if feature.type == "category":
        return not np.isnan(numbers).any()
    words = (np.isnan(numbers) & ~are_formatted_numbers(distinct)).mean()
    # Small whole numbers are often categories beside a word or two: 2, 4 and "more".
    are_amounts = ((numbers % 1 > 0) | (abs(numbers) >= _LEAST_AMOUNT)).any()
    return bool(words < _MOST_TYPOS or (are_amounts and words < 2 * _MOST_TYPOS))


def _numbers(
    column: "pd.Series[Any]", feature: Entry, traits: dict[Any, Any], origin: str
) -> np.ndarray:
    if not feature.codes:
        require_clear(column, traits, origin)
    if feature.type == "date" and held_dtype(column):
        return days(column)
    if not feature.codes and feature.type != "date" and pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    # Each distinct value is read once; a gap has the place -1, and so the last number.
    places, distinct = pd.factorize(column)
    words = pd.Series(list(map(str, distinct.tolist())), dtype=str).str.strip()
    is_gap = words.str.casefold().isin(_GAPS).to_numpy()
    if feature.codes:
        numbers = _codes(words, feature.codes)
        remedy = (
            f"is not one of its categories ({', '.join(map(str, feature.codes[:20]))}). Correct it."
        )
    elif feature.type == "date":
        numbers = parse_days(words)
        remedy = (
            "is no date, or the column does not show whether the day or the month comes first. "
            "Write dates as 2024-01-31."
        )
    else:
        numbers = _parse(words, traits.get("decimal_comma", False))
        remedy = (
            "is not a plain number. Write it as the model takes it, with no unit, % or thousands "
            'separator, and one kind of decimal mark; for a category, list its "values" in '
            "--spec, by code."
        )
    if (unread := np.isnan(numbers) & ~is_gap).any():
        row = column.index[(places == unread.argmax()).argmax()]
        raise InputError(
            f"{origin}, {traits.get('row', 'row')} {row}: {words[unread.argmax()]!r} in column "
            f"{column.name!r} {remedy}"
        )
    return np.append(numbers, np.nan)[places]


def _codes(words: "pd.Series[str]", categories: tuple[Any, ...]) -> np.ndarray:
    keys = list(map(category_key, categories))
    loose = {name: code for code, name in enumerate(keys) if keys.count(name) == 1}
    exact = {str(value).strip(): code for code, value in enumerate(categories)}
    return np.array(
        [exact.get(word, loose.get(category_key(word), np.nan)) for word in words], np.float64
    )


def _parse(words: "pd.Series[str]", decimal_comma: bool) -> np.ndarray:
    words = (
        words.str.normalize("NFKC")
        .str.casefold()
        .replace(_TRUTHS)
        .str.replace("\N{MINUS SIGN}", "-")
    )
    commas = words[words.str.contains(",")]
    # "1,234" alone could be a thousand or about one.
    could_be_thousands = commas.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+").all()
    has_point = words.str.contains(".", regex=False)
    if decimal_comma or not (could_be_thousands or has_point.any()):
        words = words.mask(has_point, "")
        words = words.str.replace(",", ".")
    readable = pd.to_numeric(words, errors="coerce").notna()
    return words.where(readable, "nan").to_numpy(object).astype(np.float64)
