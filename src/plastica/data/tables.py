"""Label tables as people keep them. The column of names is the one that names the samples, whatever its heading."""

import re
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from plastica.data import sheets
from plastica.data.matching import Matcher
from plastica.data.sheets import Row
from plastica.errors import InputError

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
ROWS_NAMED = 8


class Entry(NamedTuple):
    row: int
    label: str
    group: str


class Columns(NamedTuple):
    """Headings that the user has named."""

    label: str | None = None
    group: str | None = None


def read_table(path: Path, samples: list[tuple[str, str]], columns: Columns, in_order: int = 0) -> dict[int, Entry]:
    """An entry for each place in `samples` that the table names. A table with no names and `in_order` rows is taken to
    list the samples in order."""
    matcher = Matcher(samples)
    opened = [(list(islice(rows, sheets.TRIAL_ROWS)), rows) for rows in sheets.readings(path)]
    trials = [(_name_column(head, matcher), head, rest) for head, rest in opened if head]
    if not trials:
        raise InputError(f"{path}: it is empty; give a table with a file's name and its label in each row")
    (matched, names), head, rest = max(trials, key=lambda trial: (trial[0][0], _width(trial[1])))
    rows = list(chain(head, rest))
    if in_order and (matched < len(head) / 2 or _width(head) == 1) and len(rows) - in_order in (0, 1):
        names = max(len(cells) for _, cells in rows)
        numbers = chain(["index"] * (len(rows) - in_order), map(str, range(in_order)))
        rows = [
            (number, [*cells, *[""] * (names - len(cells)), name])
            for (number, cells), name in zip(rows, numbers, strict=True)
        ]
    elif not matched:
        raise InputError(
            f"{path}: no column names the samples, such as {samples[0][1]} (row {head[-1][0]} is "
            f"{', '.join(head[-1][1]):.80}); "
            "give a table with a file's name and its label in each row"
        )
    headings, rows = _split_heading(rows, names, matcher)
    group = None if columns.group is None else _column(path, headings, columns.group)
    label = (
        _label_column(path, headings, rows, {names, group})
        if columns.label is None
        else _column(path, headings, columns.label)
    )
    return _entries(
        path,
        [(number, *(_cell(cells, place) for place in (names, label, group))) for number, cells in rows],
        matcher,
        samples,
    )


def _cell(cells: list[str], place: int | None) -> str:
    return cells[place] if place is not None and place < len(cells) else ""


def _width(rows: list[Row]) -> int:
    """The usual number of cells."""
    return sorted(len(cells) for _, cells in rows)[len(rows) // 2]


def _words(heading: str) -> set[str]:
    return set(re.split(r"[\W_]+", heading.casefold()))


def _name_column(rows: list[Row], matcher: Matcher) -> tuple[int, int]:
    """How many samples the best column names, and its place. Of two equal ones, a count of rows is not the names."""
    columns = islice(zip_longest(*(cells for _, cells in rows), fillvalue=""), sheets.MOST_COLUMNS)
    scores = []
    for place, column in enumerate(columns):
        named = {found[0] for cell in column if (found := matcher.find(cell))}
        headed = any(
            _words(cell) & NAME_WORDS - {"id", "index", "row"} for cell in column[:5] if not matcher.find(cell)
        )
        with_suffix = any(cell[-1:].isalpha() and matcher.find(cell) for cell in column)
        scores.append((len(named) * (1 + with_suffix + headed), -place, len(named)))
    _, place, count = max(scores)
    return count, -place


def _split_heading(rows: list[Row], names: int, matcher: Matcher) -> tuple[list[str], list[Row]]:
    """The headings, if there are any, and the rows below. What stands above the headings is a title."""
    first = next(place for place, (_, cells) in enumerate(rows) if matcher.find(_cell(cells, names)))
    suffix = Path(rows[first][1][names]).suffix.casefold()
    wide = [place for place in range(first) if sum(map(bool, rows[place][1])) > 1]
    above = [place for place in wide if not suffix or Path(_cell(rows[place][1], names)).suffix.casefold() != suffix]
    known = [place for place in above if any(cell.casefold() in NAME_WORDS | LABEL_WORDS for cell in rows[place][1])]
    if not above:
        return [], rows[min(wide, default=first) :]
    headings = rows[(known or above)[-1]][1]
    return headings, [row for row in rows[(known or above)[-1] + 1 :] if row[1] != headings]


def _column(path: Path, headings: list[str], wanted: str) -> int:
    places = [place for place, heading in enumerate(headings) if heading.casefold() == wanted.strip().casefold()]
    if len(places) != 1:
        raise InputError(f"{path}: it has {len(places) or 'no'} columns headed {wanted!r}; its headings are {headings}")
    return places[0]


def _label_column(path: Path, headings: list[str], rows: list[Row], taken: set[int | None]) -> int:
    used = {place for _, cells in rows for place, cell in enumerate(cells) if cell} - taken
    headed = {place for place, heading in enumerate(headings) if heading} - taken
    for candidates in (
        [place for place in headed if headings[place].casefold() == "label"],
        [place for place in headed if headings[place].casefold() in LABEL_WORDS],
        [place for place in headed if _words(headings[place]) & LABEL_WORDS],
        [place for place in used & headed if headings[place].casefold() not in NAME_WORDS],
        list(used),
    ):
        if len(candidates) == 1:
            spilt = [number for number, cells in rows if any(cells[len(headings) :])] if headings else []
            if spilt and candidates[0] == len(headings) - 1:
                raise InputError(
                    f"{path}: {_rows(spilt)} more cells than there are headings; put quotation marks around the label"
                )
            return candidates[0]
        if candidates:
            break
    choice = ", ".join(headings[place] for place in sorted(headed)) or "a first row of headings"
    raise InputError(f"{path}: it is not clear which column has the labels; name it with --label-column ({choice})")


def _rows(numbers: list[int]) -> str:
    more = f" and {len(numbers) - ROWS_NAMED} more" * (len(numbers) > ROWS_NAMED)
    return (
        f"row {numbers[0]} has" if len(numbers) == 1 else f"rows {', '.join(map(str, numbers[:ROWS_NAMED]))}{more} have"
    )


def _entries(path: Path, rows: list[tuple], matcher: Matcher, samples: list[tuple[str, str]]) -> dict[int, Entry]:
    entries: dict[int, Entry] = {}
    missing: dict[int, str] = {}
    for number, name, label, group in rows:
        if "\n" in label:
            raise InputError(
                f"{path}: the label in row {number} runs over several lines; look for a stray quotation mark"
            )
        if len(found := matcher.find(name)) > 1:
            both = " and ".join(samples[place][1] for place in found[:2])
            raise InputError(f"{path}: {name!r} in row {number} could be {both}; write its folder and extension too")
        if not found:
            missing |= {number: name} if name or label else {}
            continue
        earlier = entries.get(found[0], Entry(number, label, group))
        for kind, old, new in ("labels", earlier.label, label), ("groups", earlier.group, group):
            if old and new and old != new:
                raise InputError(
                    f"{path}: rows {earlier.row} and {number} give {name} two {kind}, {old!r} and {new!r}; keep one"
                )
        entries[found[0]] = Entry(
            earlier.row if earlier.label else number, earlier.label or label, earlier.group or group
        )
    if missing:
        example = next(iter(missing.values()))
        raise InputError(
            f"{path}: {_rows(list(missing))} no file in the data, such as {example!r}; mend or remove them"
        )
    return entries
