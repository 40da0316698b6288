"""A table with a signal in each row, such as the UCR archive's .tsv files."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.headings import LABEL_WORDS, NAME_WORDS, count_cells, places_of, read_numeric_table, to_numbers
from plastica.data.sheets import text_at
from plastica.data.signals import Ragged
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.progress import note


def split_files(folder: Path, names: list[str]) -> dict[str, list[str]]:
    """Return NAME_TRAIN and NAME_TEST, as the UCR and UEA archives have them; or a lone train.csv with its test.csv."""
    alone = not any((folder / name).is_dir() for name in names) and len(names) <= 4
    for suffix in "ts", "tsv", "csv", "parquet":
        pattern = rf"(?i)(.*[-_]|)train\.{suffix}" if alone else rf"(.*_)TRAIN\.{suffix}"
        found = [match for name in names if (match := re.fullmatch(pattern, name))]
        if len(found := [match for match in found if match[1] == f"{folder.name}_"] or found) == 1:
            test = f"{found[0][1]}test.{suffix}".lower()
            tests = [name for name in names if name.lower() == test]
            return {"train": [found[0][0]], "test": tests} if tests or "_TRAIN" in found[0][0] else {}
    return {}


def parse_signals(path: Path, lines: list, parse: Callable) -> Ragged:
    """Return a signal for each line, given as its number and what `parse` takes. Errors name the line."""
    found = []
    for number, line in lines:
        try:
            found.append(parse(line))
        except (ValueError, IndexError) as error:
            raise InputError(f"{path}: line {number} is not a signal ({error}); mend or remove it") from error
        if len(found[-1]) != len(found[0]) or not found[-1].size:
            shapes = f"the shape {found[-1].shape}, and the first {found[0].shape}"
            raise InputError(f"{path}: line {number} has {shapes}; mend or remove it")
    if not found:
        raise InputError(f"{path}: it holds no signals; give a file with one in each line")
    return Ragged(found)


def read_rows(path: Path, target: Target) -> Dataset | None:
    """Read the signals, their labels and their names. With the layout NLC, the file is one recording instead."""
    if target.layout == "NLC":
        return None
    headings, rows, notes = read_numeric_table(path, recording=False)
    rows, known = [row for row in rows if any(row[1])], [heading.casefold() for heading in headings]
    width = max((len(cells) for _, cells in rows), default=0)
    while width and not any(known[width - 1 :]) and not any(any(cells[width - 1 :]) for _, cells in rows):
        width -= 1
    labels = [place for place, word in enumerate(known) if word in LABEL_WORDS - {"y"}]
    labels = labels or [place for place, word in enumerate(known) if word == "y"]
    names = [place for place, word in enumerate(known) if word in NAME_WORDS or not (place or word)]
    if rows and not headings:
        labels = _label_column(path, [cells[:width] for _, cells in rows], width, target)
    places = [place for place in range(width) if place not in (*labels, *names)]
    for place in [
        at for at in places if at < len(headings) and _is_text([cells[at : at + 1] for _, cells in rows[:3]])
    ]:
        notes.append(f"column {headings[place]} is text, and is left out")
        places.remove(place)
    if order := target.headings and places_of(target.headings, headings):
        places = order if len(order) == len(places) else places
    for text in notes:
        note(f"{path.name}: {text}")
    samples = parse_signals(path, rows, lambda cells: to_numbers([cells[at] for at in places if at < len(cells)])[None])
    label, name = (np.array([text_at(path, row, own[0]) for row in rows]) if own else None for own in (labels, names))
    used = tuple(headings[place] for place in places if place < len(headings)) or None
    return Dataset(samples, label, None if name is None else name.tolist(), str(path), headings=used)


def _is_text(cells: list[list[str]]) -> bool:
    return all(count_cells(cell)[1] for cell in cells)


def _is_whole(cells: list[str]) -> bool:
    with suppress(ValueError):
        return bool((to_numbers(cells) % 1 == 0).all())
    return False


def _label_column(path: Path, rows: list[list[str]], width: int, target: Target) -> list[int]:
    """Return the labels' place where there are no headings: a first or last column of text or of whole numbers."""
    columns = [[cells[place] for cells in rows if place < len(cells)] for place in (0, 1 % width, width - 1)]
    for place, cells in (0, columns[0]), (width - 1, columns[2]):
        if any(count_cells([cell])[1] for cell in cells):
            return [place]
    first, second, last = map(_is_whole, columns)
    if target.size == (width,) and not (first and not second):
        return []
    if path.suffix.lower() == ".tsv" or (first and not second) or (target.size == (width - 1,) and not last):
        return [0]
    remedy = "add a first row of headings, with one named label if there is one"
    if last and not second:
        note(f"{path.name}: its last column is read as the labels; if it is not, {remedy}")
        return [width - 1]
    if first:
        raise InputError(f"{path}: its first column could be labels or values; {remedy}")
    return []
