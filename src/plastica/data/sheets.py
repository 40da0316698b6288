"""The cells of CSV, TSV and xlsx files, as text."""

import csv
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from plastica.errors import InputError
from plastica.files import read_text

MOST_BYTES, MOST_ROWS, MOST_COLUMNS = 2**27, 2**21, 256
TRIAL_ROWS = 200
"""These many decide which sheet, separator and column are meant."""
FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?!\d*\.?\d*(?:[eE][+-]?\d+)?$))")
type Row = tuple[int, list[str]]
"""A row's number as a spreadsheet shows it, and its cells."""


def write(file: TextIO, rows: Iterable[Iterable[str]]) -> None:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe, which reading takes off."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows(["'" + cell if FORMULA.match(cell) else cell for cell in row] for row in rows)


def readings(path: Path) -> list[Iterator[Row]]:
    """The rows that are not blank, for each sheet, or for each separator that the file may have."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file; check the path")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: this kind of spreadsheet cannot be read; save it as .xlsx or .csv")
    if zipfile.is_zipfile(path):
        return [_tidied(sheet, path) for sheet in _workbook(path)]
    text = read_text(path, MOST_BYTES)
    separators = [separator for separator in ",;\t|" if separator in text] or [","]
    return [
        _tidied(csv.reader(io.StringIO(text, newline=None), delimiter=each, skipinitialspace=True), path)
        for each in separators
    ]


def _tidied(rows: Iterable[list[str]], path: Path) -> Iterator[Row]:
    number = 0
    try:
        for number, row in enumerate(rows, 1):
            if number > MOST_ROWS:
                raise InputError(f"{path}: it is past the limit of {MOST_ROWS:,} rows; label fewer samples")
            cells = [unicodedata.normalize("NFC", cell).strip() for cell in row]
            if any(cells):
                yield number, [cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell for cell in cells]
    except csv.Error as error:
        raise InputError(
            f"{path}: row {number + 1} cannot be read ({error}); look for a stray quotation mark"
        ) from error


def _workbook(path: Path) -> list[list[list[str]]]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MOST_BYTES // 2**20} MiB")
            # A formula gives its last result, or where it has none its own text.
            books = [openpyxl.load_workbook(file, read_only=True, data_only=results) for results in (True, False)]
            pairs = zip(*(book.worksheets for book in books), strict=True)
            return [list(_sheet(*pair)) for pair in pairs if pair[0].sheet_state == "visible"]
    # openpyxl passes on whatever its XML and zip readers raise.
    except Exception as error:
        raise InputError(f"{path}: it cannot be read as a workbook ({error}); save it as .xlsx or .csv") from error


def _sheet(results: Any, formulas: Any) -> Iterator[list[str]]:
    for sheet in results, formulas:
        sheet.reset_dimensions()
    for rows in zip(results.iter_rows(), formulas.iter_rows(), strict=True):
        yield [
            _shown(result if result.value is not None or result.data_type == "str" else formula)
            for result, formula in zip(rows[0][:MOST_COLUMNS], rows[1], strict=False)
        ]


def _shown(cell: Any) -> str:
    """As the spreadsheet shows it, so that 007 and 1.0 stay as they were typed."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format)):
        shown = f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
        return shown if float(shown) == value else str(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
