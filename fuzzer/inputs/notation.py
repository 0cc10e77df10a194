"""Numbers as spreadsheets show them, which must not be taken for other numbers or for words."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

_WHOLE = r"[-+]?\d+"
_CURRENCY = "$£¤¥฿\u20a0-\u20c0"
_SIGNS = rf"[\s{_CURRENCY}%‰°()+\-\N{{MINUS SIGN}}]"
_GROUP = r"[.,\s'\N{RIGHT SINGLE QUOTATION MARK}]"
_GROUPED = rf"\d{{1,3}}(?:(?:,\d\d)+|(?:{_GROUP}\d{{3}})*){_GROUP}\d{{3}}(?:[.,]\d+)?"
_DIGITS = rf"\d*[.,]?\d+(?:e[-+]?\d+)?|{_GROUPED}"
_UNIT = r"[^\W\d_]{1,4}(?:/[^\W\d_]{1,4})?\.?"


def numbers_in_dress(words: "pd.Series[str]") -> np.ndarray:
    """Which words are numbers, perhaps with a currency, a per cent sign or grouped digits.

    A unit in letters counts only if the column also has fractions or groups: `4K`, `2A` and
    `36 mo` may well be categories.
    """
    words = words.astype(object).str.normalize("NFKC").str.casefold()
    bare = words.str.fullmatch(rf"{_SIGNS}*(?:{_DIGITS}){_SIGNS}*")
    with_unit = words.str.fullmatch(
        rf"{_SIGNS}*(?:{_UNIT}[\s{_CURRENCY}]+-?(?:{_DIGITS})|(?:{_DIGITS})[\s°]*{_UNIT}){_SIGNS}*"
    )
    is_measured = words[with_unit].str.contains(rf"\d[.,]\d|[{_CURRENCY}°]").any()
    return np.asarray(bare | (with_unit & is_measured), bool)


def doubtful_numbers(
    frame: pd.DataFrame,
    separator: str,
    decimal: str,
    as_text: Callable[[list[int]], pd.DataFrame],
) -> dict[int, tuple[int, str]]:
    """By column: the first line and cell, such as `52.000`, whose mark may group thousands.

    `as_text` reads columns again as they are written.
    """
    floats = {n: frame[n].dropna().to_numpy() for n in frame if frame[n].dtype.kind == "f"}
    possible = [n for n, values in floats.items() if _could_be_thousands(values)]
    texts = {n: frame[n] for n in frame if frame[n].dtype.kind == "O"}
    if possible:
        texts |= dict(as_text(possible).items())
    distinct = {
        n: each.dropna().drop_duplicates().astype(str).str.strip() for n, each in texts.items()
    }
    doubts: dict[int, tuple[int, str]] = {}
    for mark in ".,":
        is_shown = mark == decimal and (
            separator == "," or any((floats[n] % 1).any() for n in floats.keys() - set(possible))
        )
        doubts |= _doubts(distinct, mark, is_shown)
    return doubts


def _could_be_thousands(values: np.ndarray) -> bool:
    """Whether each has at most three digits before the mark, the first no 0, and three after."""
    sizes = np.abs(values[values != 0])
    fits = (sizes >= 1) & (sizes < 1000) & (sizes.round(3) == sizes)
    return bool(np.all(fits | (sizes == sizes.round())))


def _doubts(
    columns: Mapping[int, "pd.Series[str]"], mark: str, is_decimal: bool
) -> dict[int, tuple[int, str]]:
    """`is_decimal` is whether the rest of the file shows `mark` to be its decimal mark."""
    unclear: dict[int, pd.Series[str]] = {}
    for name, words in columns.items():
        marked = words[words.str.fullmatch(rf"[-+]?\d*[{mark}]\d+")]
        if marked.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}").all():
            unclear |= {name: marked} if len(marked) else {}
        else:
            is_decimal = True
    doubts = {}
    for name, marked in unclear.items():
        # No format of decimals writes both 52.000 and 950.
        is_mixed = marked.str.endswith("0").any() and columns[name].str.fullmatch(_WHOLE).any()
        if is_mixed or not is_decimal:
            doubts[name] = int(marked.index[0]), marked.iloc[0]
    return doubts
