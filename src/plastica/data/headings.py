"""The parts of a table of numbers: its headings, its rows of values, and what stands above and below them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plastica.data import sheets
from plastica.data.sheets import Row
from plastica.errors import InputError

MOST_BYTES = 2**30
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
TOTAL = re.compile(r"(grand )?total|sum|summe|mean|average|end\b", re.IGNORECASE)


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
    filled = [cell for cell in cells[: sheets.MOST_COLUMNS] if cell.lower() not in MISSING]
    return (numbers := sum(NUMBER.fullmatch(cell) is not None for cell in filled)), len(filled) - numbers


def read_numeric_table(path: Path) -> tuple[list[str], list[Row], list[str]]:
    """Return the headings, if there are any, the rows of values, and notes on what was left out below them."""
    rows = list(sheets.readings(path, "\t;|, ", MOST_BYTES)[0])
    filled = [row for row in rows if any(row[1])]
    counts = sorted(count_cells(cells)[0] for _, cells in filled[len(filled) // 2 :][:9])
    if not any(counts):
        raise InputError(f"{path}: it {'has no rows of numbers' if filled else 'is empty'}; export it again")
    usual, notes = counts[len(counts) // 2], []
    while len(filled) > 1 and _is_footer(filled[-1][1], filled[-30:-1]):
        notes.append(f"the last row, {next(filter(None, filled.pop()[1])):.40}, is no data, and is left out")
    # Titles, settings, headings and units stand above the first three rows that are full of numbers.
    full = (all(2 * count_cells(cells)[0] > usual for _, cells in filled[at : at + 3]) for at in range(len(filled)))
    start = next((at for at, found in zip(range(sheets.TRIAL_ROWS), full, strict=False) if found), sheets.TRIAL_ROWS)
    above = [row for row in filled[: start + 3] if _is_heading(row[1], usual)]
    top, headings = max(reversed(above), key=lambda row: _rank(row[1]), default=(0, []))
    first = next((number for number, cells in filled if number > top and count_cells(cells)[0]), len(rows) + 1)
    return headings, [row for row in rows[first - 1 : filled[-1][0]] if not headings or row[1] != headings], notes


def _is_heading(cells: list[str], usual: int) -> bool:
    """Return whether a row is mostly text, counts from 0 as pandas does, or has a known word beside rising numbers."""
    numbers, texts = count_cells(cells)
    if texts > numbers or not numbers:
        return 2 * (numbers + texts) + (texts > 1) > usual
    values = [cell for cell in cells if re.fullmatch(r"-?\d+([.,]\d+)?", cell)]
    named = not (LABEL_WORDS | NAME_WORDS).isdisjoint(map(str.casefold, cells)) and len(values) > 1
    counted = len(values) > 2 and values == list(map(str, range(len(values))))
    return counted or (named and bool((np.diff([float(cell.replace(",", ".")) for cell in values]) > 0).all()))


def _rank(cells: list[str]) -> tuple[bool, int]:
    """Return how likely a row is to be the headings, and not units or a title."""
    return not all(map(UNIT.fullmatch, cells)), len(set(cells) - {""})


def _is_footer(cells: list[str], above: list[Row]) -> bool:
    """Return whether the last row has no numbers, is a total, or has text in a first column of numbers."""
    (numbers, texts), firsts = count_cells(cells), [own[0] for _, own in above]
    misfit = count_cells(cells[:1])[1] and len(firsts) > 2 and not count_cells(firsts[-3:])[1] and firsts[-1]
    total = TOTAL.match(cells[0]) and not any(map(TOTAL.match, firsts[:-2]))
    return bool((texts and not numbers) or misfit or total)
