"""Delimited text as people and spreadsheets save it."""

import csv
import re
import warnings
from collections.abc import Collection, Mapping
from functools import partial
from io import BytesIO, StringIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import plain
from fuzzer.inputs.notation import doubtful_numbers
from fuzzer.inputs.text_files import read_text

_SEPARATORS = ",;\t|"
_LINES_SAMPLED = 60
_CHARACTERS_SAMPLED = 1 << 22


class Header(NamedTuple):
    separator: str
    row: int
    cells: list[str]
    known: int
    """How many of its cells name a wanted column."""


def read_csv(path: Path, wanted: Collection[str], as_text: Collection[str]) -> pd.DataFrame:
    """The table, indexed by line number. `wanted` and `as_text` are columns' plain names."""
    with as_input_error(f"{path} cannot be read", "Check the path.", OSError):
        return parse_csv(read_text(path), str(path), wanted, as_text, _SEPARATORS)


def parse_csv(
    text: str, origin: str, wanted: Collection[str], as_text: Collection[str], separators: str
) -> pd.DataFrame:
    with as_input_error(f"{origin} cannot be read as a table", "Save it again as CSV in UTF-8."):
        if not (found := find_header(text, wanted, separators)):
            raise InputError(f"{origin} is empty. Give at least one seed.")
        separator, first, header, _ = found
        has_header = not all(map(_is_number, filter(None, header)))
        # With semicolons and decimal commas, "1.500" is no number that can be trusted.
        decimal_comma = separator == ";" and re.search(
            r"(^|;) *-?\d+,\d+ *(;|\r?$)", "".join(_first_lines(text)), re.M
        )
        decimal = "," if decimal_comma else "."
        content = text.encode()
        read = partial(
            lambda **options: pd.read_csv(BytesIO(content), **options),
            sep=separator,
            decimal=decimal,
            header=None,
            names=range(len(header)),
            index_col=False if has_header else None,
            skiprows=first + has_header,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            float_precision="round_trip",
            low_memory=False,
        )
        try:
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                frame = read(
                    dtype={n: str for n, key in enumerate(header) if plain(key) in as_text}
                )
        except (pd.errors.ParserWarning, pd.errors.ParserError):
            _refuse_long_row(text, origin, found)
            raise
        doubts = doubtful_numbers(frame, separator, decimal, read)
    frame.index += first + has_header + 1
    frame = frame.dropna(how="all")
    if has_header:
        frame.columns = header
    # Spreadsheets leave empty columns behind, and pandas writes its index under no name.
    unnamed = [name == "" if has_header else frame[name].isna().all() for name in frame.columns]
    frame = frame.loc[:, [not drop for drop in unnamed]]
    frame.attrs = {"row": "line", "decimal_comma": bool(decimal_comma)}
    frame.attrs["doubts"] = {
        header[n] if has_header else n: (row + first + has_header + 1, cell)
        for n, (row, cell) in doubts.items()
    }
    return frame


def require_clear(column: "pd.Series[Any]", traits: Mapping[Any, Any], origin: str) -> None:
    """Refuse a column that is about to be used, if its numbers can be read in two ways."""
    if doubt := traits.get("doubts", {}).get(column.name):
        line, text = doubt
        whole, part = re.split("[.,]", text)
        raise InputError(
            f"{origin}, line {line}: {text!r} in column {column.name!r} could mean {whole}{part} "
            f"or {float(f'{whole}.{part}'):g}. Save the column with no thousands separator or, "
            "if these are decimals, with four of them."
        )


def _refuse_long_row(text: str, origin: str, header: Header) -> None:
    """Refuse a row with too many cells, as from an unquoted comma in a number."""
    reader = csv.reader(StringIO(text), delimiter=header.separator, skipinitialspace=True)
    for row in islice(reader, header.row, None):
        if any(row[len(header.cells) :]):
            raise InputError(
                f"{origin}, line {reader.line_num} has {len(row)} cells, and the table has "
                f"{len(header.cells)} columns. Remove thousands separators, or quote the cells."
            )


def _first_lines(text: str) -> list[str]:
    return list(islice(StringIO(text[:_CHARACTERS_SAMPLED]), _LINES_SAMPLED))


def find_header(text: str, wanted: Collection[str], separators: str) -> Header | None:
    """Find the separator and the row that best explain the text: titles above it are skipped."""
    lines = _first_lines(text)
    best: tuple[tuple[int, ...], Header] | None = None
    for separator in separators:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in reader]
        used = [row for row in rows if any(row)]
        for number, row in enumerate(rows):
            if not any(row) or row[0].startswith("sep="):  # Excel's hint is no header.
                continue
            known = sum(plain(cell) in wanted for cell in row)
            is_split = len(row) > 1 and 2 * sum(len(other) == len(row) for other in used) > len(
                used
            )
            # A row of data may fill one cell more than the header: the unnamed index.
            filled = sum(map(bool, row[1:])) + (len(row) > 1 and any(row[1:]))
            score = known, is_split, filled, -number
            if best is None or score > best[0]:
                best = score, Header(separator, number, row, known)
    return best[1] if best else None


def _is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True
