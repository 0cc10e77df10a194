"""Spreadsheets, whose cells are read by the same rules as those of a CSV file."""

import csv
from collections.abc import Collection
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.csv import find_header, parse_csv

_EXACT_INTEGERS = 2**53


def read_workbook(path: Path, wanted: Collection[str], as_text: Collection[str]) -> pd.DataFrame:
    """Read the visible sheet that has the `wanted` columns, or else the only one with a table."""
    with (
        as_input_error(f"{path} cannot be read as a workbook", "Save it again, with no password."),
        CalamineWorkbook.from_path(path) as book,
    ):
        sheets = {
            each.name: _as_csv(book.get_sheet_by_name(each.name, load_merged_cells=False))
            for each in book.sheets_metadata
            if (each.typ, each.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        }
    headers = {name: find_header(text, wanted, ",") for name, text in sheets.items()}
    fits = {name: (h.known, sum(map(bool, h.cells)) > 1) for name, h in headers.items() if h}
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(map(repr, best))}. "
            "Keep one, and hide or remove the others."
        )
    return parse_csv(sheets[best[0]] if best else "", str(path), wanted, as_text, ",")


def _as_csv(sheet: Any) -> str:
    """Write each cell's value, however it is formatted. An error stays a word, and is no gap."""
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_INTEGERS
    return int(value) if is_whole else value
