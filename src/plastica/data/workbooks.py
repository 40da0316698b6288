"""Excel's .xlsx files, through openpyxl."""

import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from plastica.errors import InputError


def read_sheets(path: Path, max_bytes: int, max_columns: int) -> list[list[list[str]]]:
    """Return the rows of each visible sheet, with the cells as Excel shows them."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise ValueError(f"it unpacks to more than the limit of {max_bytes // 2**20} MiB")
            # A formula gives its last result, or where it has none its own text.
            books = [openpyxl.load_workbook(file, read_only=True, data_only=results) for results in (True, False)]
            pairs = zip(*(book.worksheets for book in books), strict=True)
            return [_rows(own, other, max_columns) for own, other in pairs if own.sheet_state == "visible"]
    # openpyxl passes on whatever its XML and zip readers raise.
    except Exception as error:
        raise InputError(f"{path}: it cannot be read as a workbook ({error}); save it as .xlsx or .csv") from error


def _rows(results: Any, formulas: Any, max_columns: int) -> list[list[str]]:
    from openpyxl.utils import range_boundaries

    for sheet in results, formulas:
        sheet.reset_dimensions()
    rows = [
        [_shown(*pair) for pair in zip(own[:max_columns], others, strict=False)]
        for own, others in zip(results.iter_rows(), formulas.iter_rows(), strict=True)
    ]
    # A merged cell's text holds for every row that it covers. Read-only sheets do not list those cells.
    with results._get_source() as xml:
        merged = re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', xml.read())
    for column, top, _, bottom in (range_boundaries(cells.decode()) for cells in merged):
        for cells in rows[top:bottom] if top <= len(rows) and column <= len(rows[top - 1]) else ():
            cells += [""] * (column - len(cells))
            cells[column - 1] = rows[top - 1][column - 1]
    return rows


def _shown(result: Any, formula: Any) -> str:
    """Return a cell's text, so that 007 and 1.0 stay as they were typed."""
    cell = result if result.value is not None or result.data_type == "str" else formula
    if isinstance(value := cell.value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (digits := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format)):
        shown = f"{value:0{len(digits[0])}.{len(digits[2] or '')}f}"
        return shown if float(shown) == value else str(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
