"""The one reader of tables: the cells of CSV, TSV, xlsx and Parquet files, as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from plastica.data import parquet, workbooks
from plastica.errors import InputError
from plastica.files import read_text

MAX_BYTES, MAX_COLUMNS = 2**27, 256
TRIAL_ROWS = 200
"""These many decide which sheet, separator and headings are meant."""
FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?!\d*\.?\d*(?:[eE][+-]?\d+)?$))")
type Row = tuple[int, list[str]]
"""A row's number as a spreadsheet shows it, and its cells."""


def write(file: TextIO, rows: Iterable[Iterable[str]]) -> None:
    """Write CSV. A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows(["'" + cell if FORMULA.match(cell) else cell for cell in row] for row in rows)


def save(path: Path, rows: Iterable[Iterable[str]]) -> None:
    """Write a CSV file in UTF-8. Unless it is ASCII, it starts with the mark by which Excel knows that encoding."""
    write(text := io.StringIO(), rows)
    path.write_text(text.getvalue(), "utf-8" if text.getvalue().isascii() else "utf-8-sig", "surrogateescape", "")


def text_at(path: Path, row: Row, place: int | None) -> str:
    """Return a cell as it was typed, without the apostrophe that `write` adds, or "" if the row has no such cell."""
    cell = row[1][place] if place is not None and place < len(row[1]) else ""
    if "\ufffd" in cell:
        raise InputError(f"{path}: {cell!r} in row {row[0]} is not text in UTF-8; save it so (Excel: CSV UTF-8)")
    if "\n" in cell:
        raise InputError(f"{path}: a cell in row {row[0]} runs over several lines; look for a stray quotation mark")
    return unicodedata.normalize("NFC", cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell)


def readings(path: Path, separators: str = "\t;|,", max_bytes: int = MAX_BYTES) -> list[Iterator[Row]]:
    """Return the rows of each sheet, or for each separator that the file may have, the likeliest first."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path}: there is no such file; check the path")
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: this kind of spreadsheet cannot be read; save it as .xlsx or .csv")
    if suffix == ".parquet":
        return [_numbered(parquet.read_rows(path), path)]
    if suffix in (".xlsx", ".xlsm"):
        return [_numbered(sheet, path) for sheet in workbooks.read_sheets(path, max_bytes, MAX_COLUMNS)]
    text = read_text(path, max_bytes)
    lines = [line for line in map(str.strip, text.split("\n", TRIAL_ROWS)[:TRIAL_ROWS]) if line]
    last = [re.sub(r'"[^"]*"', "", line).strip(" ") for line in text.rstrip().rsplit("\n", 20)[-20:] if line.strip()]
    usual = [mark for mark in separators if 2 * sum(mark in line for line in last) > len(last)]
    others = [mark for mark in separators.strip(" ") if mark not in usual and mark in text]
    marks = ";" if usual[:1] == [","] and _has_decimal_commas(lines) else usual + others or ","
    return [_numbered(_split(text, mark), path) for mark in marks]


def _has_decimal_commas(lines: list[str]) -> bool:
    """Return whether the lines are one column of numbers like 1,5: under one heading, or with tell-tale zeros."""
    numbers = [line for line in lines if re.fullmatch(r"[-−]?\d+(,\d+)?(E[-+]\d+)?", line)]
    above = lines[: lines.index(numbers[0])] if 2 * len(numbers) > len(lines) else [","]
    return "," not in above[-1] if above else any(re.search(r",0\d|-0,", line) for line in numbers)


def _split(text: str, separator: str) -> Iterator[list[str]]:
    yield from csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _numbered(rows: Iterable[list[str]], path: Path) -> Iterator[Row]:
    number = 0
    try:
        for number, row in enumerate(rows, 1):
            yield number, list(map(str.strip, row))
    except csv.Error as error:
        raise InputError(
            f"{path}: row {number + 1} cannot be read ({error}); look for a stray quotation mark"
        ) from None
