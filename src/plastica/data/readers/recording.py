"""A table that is one recording: a row for each time, and a column for each channel."""

import re
from collections import Counter
from itertools import zip_longest
from pathlib import Path

import numpy as np

from plastica.data.headings import LABEL_WORDS, count_cells, read_numeric_table, to_numbers, words
from plastica.data.sample import Sample
from plastica.data.sheets import Row
from plastica.data.target import Target

CLOCK_WORDS = {"time", "t", "timestamp", "timestamps", "date", "datetime", "seconds", "sec", "ms", "elapsed", "zeit"}
COUNTER_WORDS = {"index", "idx", "counter", "sample", "frame", "tick", "step", "packet", "row", "unnamed", "epoch"}
ID_WORDS = {"id", "subject", "participant", "user", "patient", "trial", "session", "activity"} | LABEL_WORDS - {"y"}
MIN_STEPS = 16
"""Fewer steps do not show that a column is a clock."""


def open_recording(file: str, target: Target) -> Sample:
    """Read the columns of numbers, and mark those that are no channels."""
    headings, rows, notes = read_numeric_table(Path(file), recording=True)
    if any(len(cells) > 1 for _, cells in rows[:3]):
        rows = [row for row in rows if len(row[1]) > 1 or any(row[1])]
    columns = list(zip_longest(*(cells for _, cells in rows), fillvalue=""))
    width = max((place + 1 for place, cells in enumerate(columns) if any(cells)), default=0)
    if headings and width > len(headings) + 1:
        raise ValueError(f"it has {width} columns under {len(headings)} headings")
    # R gives its row names no heading.
    headings = [""] * (width > len(headings) > 0) + headings
    names, values, seen = [], [], Counter[str]()
    for place, (name, cells) in enumerate(zip_longest(headings[: len(columns)], columns, fillvalue="")):
        some = list(filter(None, cells))
        numbers, texts = count_cells(some[:: 1 + len(some) // 20])
        if texts > numbers or (some and re.match(r"\d\d?\.\d\d?\.\d\d", some[0])):
            notes.append(f"column {name or place + 1} is no channel, and is left out")
        elif name or some:
            seen[name] += 1
            names.append(f"{name} {seen[name]}" if name and seen[name] > 1 else name)
            values.append(_column(cells, name or str(place + 1), rows))
    if not values:
        raise ValueError("it has no column of numbers")
    clocks = [place for place, name in enumerate(names) if _is_clock(name, values[place])]
    extras = clocks + [place for place, name in enumerate(names) if _is_id(name, values[place])]
    table = _without_spacers(np.array(values), clocks[0]) if clocks else np.array(values)
    return Sample(table.shape[1:], lambda: table, notes, headings=names, extras=extras)


def _column(cells: tuple[str, ...] | str, name: str, rows: list[Row]) -> np.ndarray:
    try:
        return to_numbers(cells)
    except ValueError as error:
        cell = str(error).partition(": ")[2]
        spellings = (own for own in enumerate(cells) if cell in (repr(own[1]), repr(own[1].replace(",", "."))))
        place, cell = next(spellings, (0, cell))
        raise ValueError(f"{cell!r} in row {rows[place][0]}, column {name}, is no plain number") from None


def _is_clock(name: str, values: np.ndarray) -> bool:
    """Return whether a column rises steadily, or is headed like a clock or a counter and hardly ever falls."""
    if not len(steps := np.diff(values[np.isfinite(values)])):
        return bool(words(name) & CLOCK_WORDS)
    # T_inlet is a temperature, and a counter may wrap around.
    if words(name) & (CLOCK_WORDS | COUNTER_WORDS) and (steps < 0).sum() <= (steps > 0).sum() // 7:
        return bool(steps.any()) or words(name) <= CLOCK_WORDS - {"t"}
    if len(steps) < MIN_STEPS or steps.min() < 0 or not steps.any():
        return False
    even = (abs(steps - np.median(steps)) < 0.35 * np.median(steps)).mean() > 0.9
    return bool(even or np.corrcoef(steps.cumsum(), np.arange(len(steps)))[0, 1] > 0.995)


def _is_id(name: str, values: np.ndarray) -> bool:
    """Return whether a column is headed like an id or a label, and is constant or holds whole numbers."""
    if not words(name) & ID_WORDS:
        return False
    return name.casefold() == "label" or not np.nansum(values % 1) or len(np.unique(values)) == 1


def _without_spacers(table: np.ndarray, clock: int) -> np.ndarray:
    """Leave out the empty rows across which the clock takes only its usual step. Other empty rows are gaps."""
    empty, known = np.isnan(table).all(0), np.flatnonzero(np.isfinite(table[clock]))
    if not empty.any() or len(known) < 2:
        return table
    steps = np.gradient(np.interp(np.arange(len(empty)), known, table[clock, known]))
    return table[:, ~empty | (steps > 0.75 * np.median(np.diff(table[clock, known])))]
