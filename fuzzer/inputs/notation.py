"""Numbers as spreadsheets show them, which must not be taken for other numbers or for words."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

_SAMPLED = 200
_NUMBER = r"[-+]?[\d.,]+"
_WHOLE = r"[-+]?\d+"
_CURRENCY = "$£¤¥฿\u20a0-\u20c0"
_SIGNS = rf"[\s{_CURRENCY}%‰°()+\-\N{{MINUS SIGN}}]"
_GROUP = r"[.,\s'\N{RIGHT SINGLE QUOTATION MARK}]"
_GROUPED = rf"\d{{1,3}}(?:(?:,\d\d)+|(?:{_GROUP}\d{{3}})*){_GROUP}\d{{3}}(?:[.,]\d+)?"
_DIGITS = rf"\d*[.,]?\d+(?:e[-+]?\d+)?|{_GROUPED}"
_UNIT = r"[^\W\d_]{1,4}(?:/[^\W\d_]{1,4})?\.?"


def are_formatted_numbers(words: "pd.Series[str]") -> np.ndarray:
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
    frame: pd.DataFrame, separator: str, decimal: str, read: Callable[..., pd.DataFrame]
) -> dict[int, tuple[int, str]]:
    """By column: the first row and cell, such as `52.000`, whose mark may group thousands.

    `read` reads the file again, with pandas' options.
    """
    floats = [n for n in frame if frame[n].dtype.kind == "f"]
    texts = {n: frame[n].dropna() for n in frame if frame[n].dtype.kind == "O"}
    texts = {n: each for n, each in texts.items() if _cells(each.head(_SAMPLED), _NUMBER).size}
    shown = {"."} if separator == "," else set()
    if floats:  # Most columns show at once that they hold decimals.
        starts = read(dtype=str, usecols=floats, nrows=_SAMPLED)
        unclear = [n for n in floats if not _has_decimals(starts[n].dropna(), decimal)]
        shown |= {decimal} if len(unclear) < len(floats) else set()
        unclear = [n for n in unclear if frame[n].abs().between(1, 1000, "left").any()]
        texts |= dict(read(dtype=str, usecols=unclear).items()) if unclear else {}
    distinct = {n: each.dropna().drop_duplicates() for n, each in texts.items()}
    return _doubts(distinct, ".", "." in shown) | _doubts(distinct, ",", "," in shown)


def _doubts(
    columns: Mapping[int, "pd.Series[str]"], mark: str, is_decimal: bool
) -> dict[int, tuple[int, str]]:
    """Find the numbers that can be read in two ways.

    `is_decimal` is whether the rest of the file shows `mark` to be its decimal mark.
    """
    unclear = [name for name, words in columns.items() if not _has_decimals(words, mark)]
    is_decimal |= len(unclear) < len(columns)
    doubts = {}
    for name in unclear:
        marked = _cells(columns[name], _thousands(mark))
        # No format of decimals writes both 52.000 and 950.
        is_mixed = marked.str.endswith("0").any() and _cells(columns[name], _WHOLE).size
        if marked.size and (is_mixed or not is_decimal):
            doubts[name] = int(marked.index[0]), marked.iloc[0]
    return doubts


def _has_decimals(words: "pd.Series[str]", mark: str) -> bool:
    """Whether a number has the mark where it cannot group thousands."""
    marked = _cells(words, rf"[-+]?\d*[{mark}]\d+")
    return not marked.str.fullmatch(_thousands(mark)).all()


def _thousands(mark: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


def _cells(words: "pd.Series[str]", pattern: str) -> "pd.Series[str]":
    words = words.astype(str).str.strip()
    return words[words.str.fullmatch(pattern)]
