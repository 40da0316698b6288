"""The parts of a table of numbers: its headings, its rows of values, and what stands above and below them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plastica.data import sheets
from plastica.data.sheets import Row
from plastica.errors import InputError

MAX_BYTES = 2**30
NAME_WORDS = {
    "sample",
    "file",
    "filename",
    "filepath",
    "path",
    "name",
    "image",
    "picture",
    "photo",
    "id",
    "index",
    "row",
}
LABEL_WORDS = {"label", "labels", "class", "category", "target", "y", "diagnosis", "species"}
MISSING = {"", "?", "na", "n/a", "#n/a", "null", "none"}
NUMBER = re.compile(r"[-+−(]?(\d[\d.,\s]*|[.,]\d+)(e[-+−]?\d+)?[-)]?|[-+]?(nan|inf)|#\S+[!?]", re.IGNORECASE)
"""What was meant as a number, even if it cannot be read as one."""
UNIT = re.compile(r"[\[(].*|[mµμunk]?(s|V|A|g|N|m|T|Hz|Pa)|sec|deg|°.*|.*/.*|[-%]?")
TOTAL = re.compile(r"((grand )?totals?|sum|summe|mean|average|end)\b", re.IGNORECASE)


def words(heading: str) -> set[str]:
    """Return the words of a heading, in lower case."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-zD])", " ", heading).casefold()))


def places_of(wanted: Sequence[str], headings: Sequence[str]) -> list[int] | None:
    """Return where each of the `wanted` headings is, whatever its case and spacing, or None if one is missing."""
    for spell in str, lambda name: re.sub(r"[^-+\w]|[_µμ]", "", name).casefold():
        places = {spell(name): place for place, name in enumerate(headings) if name}
        if len(found := {places.get(spell(name)) for name in wanted}) == len(wanted) and None not in found:
            return [places[spell(name)] for name in wanted]
    return None


def to_numbers(cells: Sequence[str]) -> np.ndarray:
    """Return the cells as floats, with NaN for missing ones. Among cells with no point, a comma is the decimal mark."""
    try:
        return np.array(cells, np.float64)
    except ValueError:
        cells = ["nan" if cell.strip().lower() in MISSING else cell.replace("−", "-") for cell in cells]
    text = "\n".join(cells)
    thousands = re.search(r"(?m)^-?\d{3}$", text) and not re.search(r",(?!\d{3}\b)", text)
    return np.array(cells if "." in text or thousands else [cell.replace(",", ".") for cell in cells], np.float64)


def count_cells(cells: Sequence[str]) -> tuple[int, int]:
    """Return how many of the first cells hold a number, and how many hold text."""
    filled = [cell for cell in cells[: sheets.MAX_COLUMNS] if cell.lower() not in MISSING]
    return (numbers := sum(NUMBER.fullmatch(cell) is not None for cell in filled)), len(filled) - numbers


def read_numeric_table(path: Path, recording: bool) -> tuple[list[str], list[Row], list[str]]:
    """Return the headings, if there are any, the rows of values, and notes on what was left out below them."""
    rows = list(sheets.readings(path, "\t;|, ", MAX_BYTES)[0])
    filled, notes = [row for row in rows if any(row[1])], []
    if not (last := [cells for _, cells in filled[-20:] if count_cells(cells)[0]]):
        raise InputError(f"{path}: it {'has no rows of numbers' if filled else 'is empty'}; export it again")
    usual = sorted(last, key=lambda cells: count_cells(cells)[0])[len(last) // 2]
    # In a recording, a row that starts with a word does not belong among rows that start with a time or a value.
    timed = recording and 2 * sum(bool(re.match(r"[-−]?\d", cells[0])) for cells in last) > len(last) > 3
    while len(filled) > 1 and _is_footer(filled[-1][1], filled[-30:-3], timed):
        notes.append(f"the last row, {next(filter(None, filled.pop()[1])):.40}, is no data, and is left out")
    # Titles, settings, headings and units stand above the first three rows that are full of numbers.
    full = [2 * count_cells(cells)[0] > count_cells(usual)[0] for _, cells in filled[:3]]
    while not all(full[-3:]) and len(full) < min(len(filled), sheets.TRIAL_ROWS):
        full.append(2 * count_cells(filled[len(full)][1])[0] > count_cells(usual)[0])
    above = [row for row in filled[: len(full)] if _is_heading(row[1], usual)]
    above = above or [row for row in filled[:20] if count_cells(row[1]) == (0, max(2, len(usual)))]
    width = max(place for place, cell in enumerate(usual, 1) if cell)
    headings = max((cells for _, cells in reversed(above)), key=lambda cells: _rank(cells, width), default=[])
    top = next((number for number, cells in above if cells == headings), 0)
    first = next((number for number, cells in filled if number > top and count_cells(cells)[0]), len(rows) + 1)
    rows = [row for row in rows[first - 1 : filled[-1][0]] if not headings or row[1] != headings]
    # NumPy starts the headings with "# ".
    return (
        [cell.removeprefix("# ") for cell in headings[headings[:1] == ["#"] and len(headings) > len(usual) :]],
        rows,
        notes,
    )


def _is_heading(cells: list[str], usual: list[str]) -> bool:
    """Return whether a row is mostly text, counts the columns, or has a known word beside rising numbers."""
    numbers, texts = count_cells(cells)
    if texts > numbers or not numbers:
        return 2 * (numbers + texts) + (texts > 1) > count_cells(usual)[0]
    values = [cell for cell in cells if re.fullmatch(r"-?\d+([.,]\d+)?", cell)]
    named = not (LABEL_WORDS | NAME_WORDS).isdisjoint(map(str.casefold, cells)) and len(values) > 1
    start = int(values[:1] == ["1"] and "." in "".join(usual))
    counted = len(values) > 2 and values == list(map(str, range(start, start + len(values))))
    return counted or (named and bool((np.diff([float(cell.replace(",", ".")) for cell in values]) > 0).all()))


def _rank(cells: list[str], width: int) -> tuple[bool, int, bool]:
    """Return how likely a row is to be the headings, and not units or a title."""
    return (
        not all(map(UNIT.fullmatch, cells)),
        -abs(len({cells[0], *filter(None, cells)}) - width),
        "time" in words(" ".join(cells)),
    )


def _is_footer(cells: list[str], above: list[Row], timed: bool) -> bool:
    """Return whether the last row has no numbers, is a total, or in a `timed` table starts with a word."""
    numbers, texts = count_cells(cells)
    total = TOTAL.match(cells[0]) and not any(TOTAL.match(own[0]) for _, own in above)
    return bool((texts and not numbers) or total or (timed and cells[0][:1].isalpha() and count_cells(cells[:1])[1]))
