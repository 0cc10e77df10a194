"""Dates, which are searched as numbers of days since 1970."""

import re
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd

from mutators.domain.table import DATE_DTYPE

_DAY = pd.Timedelta(days=1)
_TIME = r"(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)?(?P<zone>z|[-+]\d\d:?\d\d)?)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLEAR = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|(?:\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}}"
_YEAR_LAST = r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?:\d\d){1,2}"
_DATE = re.compile(f"(?:{_CLEAR}|{_YEAR_LAST}){_TIME}", re.IGNORECASE)
_MONTHS = 12


def held_dtype(column: "pd.Series[Any]") -> str | None:
    """Give the dtype for a column that holds dates as such, and not as words."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return str(column.dtype)
    values = column.dropna()
    return DATE_DTYPE if len(values) and all(isinstance(each, date) for each in values) else None


def written_dtype(words: "pd.Series[str]") -> str | None:
    """Give the dtype for words of which most are dates. The rest are mistakes, to be refused."""
    found = list(filter(None, map(_DATE.fullmatch, words)))
    if 2 * len(found) <= len(words):
        return None
    return "datetime64[us, UTC]" if any(each["zone"] for each in found) else DATE_DTYPE


def days(dates: Any) -> np.ndarray:
    since = pd.to_datetime(pd.Series(dates), utc=True) - datetime(1970, 1, 1, tzinfo=UTC)
    return (since / _DAY).to_numpy(np.float64, na_value=np.nan)


def parse_days(words: "pd.Series[str]") -> np.ndarray:
    """Read a column of dates. It gives NaN for a word that is none, or that could be two."""
    found = list(map(_DATE.fullmatch, words))
    ordered = [each for each in found if each and each["mark"]]
    is_day_first = any(each["mark"] == "." or int(each["first"]) > _MONTHS for each in ordered)
    is_month_first = any(int(each["second"]) > _MONTHS for each in ordered)

    def in_one_order(match: re.Match[str] | None) -> str | None:
        if not (match and match["mark"]):
            return match and match[0]
        first, second = int(match["first"]), int(match["second"])
        if is_day_first == is_month_first and first != second:
            return None
        month, day = (second, first) if is_day_first else (first, second)
        return f"{month}/{day}/{match.string[match.end('second') + 1 :]}"

    dates = list(map(in_one_order, found))
    return days(pd.to_datetime(dates, format="mixed", errors="coerce", utc=True))
