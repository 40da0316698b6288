"""Signals in text files: aeon's .ts, the UCR archive's .tsv, and CSV with a signal in each row or in each file."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset, from_splits
from plastica.data.signals import Ragged
from plastica.data.tables import LABEL_WORDS, NAME_WORDS
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.files import read_text
from plastica.progress import note

SUFFIXES = ".ts", ".tsv", ".csv"
MOST_BYTES = 2**30
MISSING = {"", "?", "na", "n/a", "#n/a", "null"}
TIME_WORDS = {"time", "t", "timestamp", "date", "datetime", "seconds", "index", ""}
MOST_STRETCH = 100
"""Time stamps may leave a signal this many times as long as its values are many."""


def archive_files(folder: Path) -> dict[str, Path]:
    """NAME_TRAIN and NAME_TEST, as the UCR and UEA archives have them."""
    for suffix in SUFFIXES:
        found = list(folder.glob(f"*_TRAIN{suffix}"))
        if len(found := [file for file in found if file.stem == f"{folder.name}_TRAIN"] or found) == 1:
            test = found[0].with_name(found[0].name.replace(f"_TRAIN{suffix}", f"_TEST{suffix}"))
            return {"train": found[0]} | ({"test": test} if test.is_file() else {})
    return {}


def read_series(path: Path, target: Target) -> Dataset:
    if path.is_dir():
        return from_splits({split: read_series(file, target) for split, file in archive_files(path).items()}, str(path))
    return _read_ts(path) if path.suffix.lower() == ".ts" else _read_rows(path, target)


def _numbers(cells: list[str], comma: bool = False) -> np.ndarray:
    """With `comma`, that is the decimal mark."""
    try:
        return np.array(cells, np.float64)
    except ValueError:
        return np.array(
            ["nan" if cell.strip().lower() in MISSING else cell.replace(",", ".") if comma else cell for cell in cells],
            np.float64,
        )


def _is_number(cell: str) -> bool:
    try:
        _numbers([cell], comma=True)
    except ValueError:
        return False
    return True


def _rises(cells: list[str]) -> bool:
    return bool((np.diff(_numbers(cells, comma=True)) >= 0).all())


def _parsed(path: Path, lines: list, parse: Callable) -> list[np.ndarray]:
    """`lines` are pairs of a number and what `parse` takes."""
    found = []
    for number, line in lines:
        try:
            found.append(parse(line))
        except (ValueError, IndexError) as error:
            raise InputError(f"{path}: line {number} is not a signal ({error}); mend or remove it") from error
        if len(found[-1]) != len(found[0]) or not found[-1].size:
            raise InputError(
                f"{path}: line {number} has the shape {found[-1].shape}, and the first {found[0].shape}; "
                "mend or remove it"
            )
    if not found:
        raise InputError(f"{path}: it holds no signals; give a file with one in each line")
    return found


def _table(path: Path) -> tuple[list[tuple[int, list[str]]], bool]:
    """The rows that are not blank, and whether a comma in them is a decimal mark."""
    text = read_text(path, MOST_BYTES)
    last = text.rstrip()[-(2**16) :].splitlines()[-1:] or [""]
    separator = next((mark for mark in "\t;," if mark in last[0]), " ")
    try:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        return [(number, row) for number, row in enumerate(reader, 1) if any(row)], separator != ","
    except csv.Error as error:
        raise InputError(f"{path}: it cannot be read as a table ({error}); look for a stray quotation mark") from error


def _without_headings(rows: list[tuple[int, list[str]]]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Titles and headings are the rows at the top that are mostly text, that count the columns from 0 as pandas does,
    or that have a known heading beside rising numbers, such as times or wavelengths."""

    def is_heading(cells: list[str]) -> bool:
        filled = [cell.strip().casefold() for cell in cells if cell.strip()]
        numbers = list(filter(_is_number, filled))
        counts = len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))
        named = not (LABEL_WORDS | NAME_WORDS).isdisjoint(filled) and _rises(numbers)
        return counts or named or len(numbers) < len(filled) / 2

    start = next((place for place, (_, cells) in enumerate(rows) if not is_heading(cells)), len(rows))
    return [cell.strip().casefold() for cell in rows[start - 1][1]] if start else [], rows[start:]


def _read_rows(path: Path, target: Target) -> Dataset:
    rows, comma = _table(path)
    headings, rows = _without_headings(rows)
    label = next((place for place, heading in enumerate(headings) if heading in LABEL_WORDS), None)
    name = next(
        (place for place, heading in enumerate(headings) if heading in NAME_WORDS or not (place or heading)), None
    )
    if rows and not headings:
        label = _label_column(path, [cells for _, cells in rows], target)

    def parse(cells: list[str]) -> np.ndarray:
        return _numbers([cell for place, cell in enumerate(cells) if place not in (label, name)], comma)[None]

    found = _parsed(path, rows, parse)
    labels, names = (
        None if place is None else [(cells[place:] or [""])[0].strip() for _, cells in rows] for place in (label, name)
    )
    return Dataset(Ragged(found), None if labels is None else np.array(labels), names, str(path))


def _label_column(path: Path, rows: list[list[str]], target: Target) -> int | None:
    """Without headings: a first or last column of text, or else the first, unless it is plainly part of the signal."""
    width = max(map(len, rows))
    for place in 0, width - 1:
        if not all(_is_number(cells[place]) for cells in rows if place < len(cells)):
            return place
    whole = [
        bool((_numbers([cells[place] for cells in rows if place < len(cells)], True) % 1 == 0).all())
        for place in (0, 1 % width, width - 1)
    ]
    if target.size == (width,) and not (whole[0] and not whole[1]):
        return None
    if path.suffix.lower() == ".tsv" or (whole[0] and not whole[1]) or (target.size == (width - 1,) and not whole[2]):
        return 0
    if whole[2] and not whole[1]:
        note(
            f"{path.name}: its last column is read as the labels; a first row of headings, with one named label, "
            "overrides that"
        )
        return width - 1
    if whole[0]:
        raise InputError(
            f"{path}: its first column could be labels or values; add a first row of headings, "
            "with one named label if there is one"
        )
    return None


def read_columns(file: str) -> np.ndarray:
    """One recording: a row for each time, and a column for each channel. A column of times is left out."""
    rows, comma = _table(Path(file))
    headings, rows = _without_headings(rows)
    times = set()
    for place, heading in enumerate(headings):
        if re.split(r"[\W_]", heading)[0] in TIME_WORDS:
            # T_inlet is a temperature, unless it never falls.
            column = [cells[place] for _, cells in rows if place < len(cells) and cells[place].strip()]
            times |= {place} if not all(map(_is_number, column)) or _rises(column) else set()
    return np.stack(
        [_numbers([cell for place, cell in enumerate(cells) if place not in times], comma) for _, cells in rows], 1
    )


def _read_ts(path: Path) -> Dataset:
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path, MOST_BYTES).splitlines(), 1)]
    header = {
        words[0]: words[1:2] == ["true"] for _, line in lines if line[:1] == "@" and (words := line.lower().split())
    }
    if "@data" not in header:
        raise InputError(f"{path}: it has no @data line; give a time-series file in aeon's .ts format")
    lines, labels = [(number, line) for number, line in lines if line and line[0] not in "#@%"], None
    if header.get("@classlabel") or header.get("@targetlabel"):
        labels = np.array([line.rpartition(":")[2].strip() for _, line in lines])
        lines = [(number, line.rpartition(":")[0]) for number, line in lines]
    data = Dataset(
        Ragged(_parsed(path, lines, _stamped if header.get("@timestamps") else _channels)), labels, source=str(path)
    )
    return data.with_numbers() if header.get("@targetlabel") else data


def _channels(line: str) -> np.ndarray:
    return Ragged([_numbers(part.split(","))[None] for part in line.split(":")])[:][:, 0]


def _stamped(line: str) -> np.ndarray:
    """(time, value) pairs go onto even steps, of the median gap between the times. Steps with no value are gaps."""
    channels = []
    for part in re.split(r":(?![^(]*\))", line):
        pairs = [pair.rpartition(",") for pair in re.findall(r"\(([^)]*)\)", part)]
        stamps = [stamp.strip() for stamp, _, _ in pairs]
        times = (
            np.array(stamps, float)
            if all(map(_is_number, stamps))
            else np.array(stamps, "datetime64[us]").astype(float)
        )
        channels.append((times, _numbers([value for _, _, value in pairs])))
    every = np.unique(np.concatenate([times for times, _ in channels]))
    step = np.median(np.diff(every)) if len(every) > 1 else 1
    if not (length := (every[-1] - every[0]) / step) <= MOST_STRETCH * len(every):
        raise ValueError("its times are too uneven for even steps")
    out = np.full((len(channels), round(length) + 1), np.nan)
    for row, (times, values) in zip(out, channels, strict=True):
        row[((times - every[0]) / step).round().astype(int)] = values
    return out
