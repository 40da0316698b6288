"""Label tables as people keep them: which columns hold the names, the labels and the groups."""

import re
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from plastica.data import sheets
from plastica.data.headings import LABEL_WORDS, NAME_WORDS, words
from plastica.data.matching import Matcher
from plastica.data.sheets import Row
from plastica.errors import InputError
from plastica.progress import note

COUNTER = re.compile(r"(unnamed: 0|index|row|no\.?|nr\.?|#|x|\.\.\.1)?", re.IGNORECASE)
"""The headings that pandas, R and people give to a count of the rows."""
EXCEL_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#NV"}
ROWS_NAMED = 8


class Entry(NamedTuple):
    """What a table says of one sample."""

    row: int
    label: str
    group: str


class Columns(NamedTuple):
    """Headings that the user has named."""

    label: str | None = None
    group: str | None = None


def read_table(path: Path, samples: list[tuple[str, str]], columns: Columns, in_order: int = 0) -> dict[int, Entry]:
    """Return an entry for each place in `samples` that the table names.

    A table with no names and `in_order` rows is taken to list the samples in order.
    """
    matcher, trials = Matcher(samples), []
    for reading in sheets.readings(path):
        rest = (row for row in reading if any(row[1]))
        if head := list(islice(rest, sheets.TRIAL_ROWS)):
            trials.append(
                (_matches(head, matcher), sorted(len(cells) for _, cells in head)[len(head) // 2], head, rest)
            )
    if not trials:
        raise InputError(f"{path}: it is empty; give a table with a file's name and its label in each row")
    counts, width, head, rest = max(trials, key=lambda trial: (max(trial[0]), trial[1]))
    rows, names = list(chain(head, rest)), counts.index(max(counts))
    if ordered := in_order and (max(counts) < len(head) / 2 or width == 1) and len(rows) - in_order in (0, 1):
        names = max(len(cells) for _, cells in rows)
        for (_, cells), name in zip(
            rows, ["index"] * (len(rows) - in_order) + list(map(str, range(in_order))), strict=True
        ):
            cells += [*[""] * (names - len(cells)), name]
    elif not max(counts):
        last = ", ".join(sheets.text_at(path, head[-1], place) for place in range(len(head[-1][1])))
        raise InputError(
            f"{path}: no column names the samples, such as {samples[0][1]} (row {head[-1][0]} is {last:.80}); "
            "give a table with a file's name and its label in each row"
        )
    headings, rows = _split_heading(rows, names, matcher)
    group, label = (None if name is None else _column(path, headings, name) for name in (columns.group, columns.label))
    if not ordered:
        names = _name_column(path, headings, rows[: sheets.TRIAL_ROWS], matcher, label, numbered=bool(in_order))
    if label is None:
        label = _label_column(path, headings, rows, {names, group})
    texts = [(row[0], *(sheets.text_at(path, row, place) for place in (names, label, group))) for row in rows]
    return _entries(path, texts, matcher, samples)


def has_heading(path: Path, heading: str) -> bool:
    """Return whether a cell near the top of the table is that heading."""
    rows = chain.from_iterable(islice(reading, sheets.TRIAL_ROWS) for reading in sheets.readings(path))
    return any(cell.casefold() == heading.strip().casefold() for _, cells in rows for cell in cells)


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _columns(rows: list[Row]) -> list[tuple[str, ...]]:
    return list(islice(zip_longest(*(cells for _, cells in rows), fillvalue=""), sheets.MAX_COLUMNS))


def _matches(rows: list[Row], matcher: Matcher) -> list[int]:
    """Return how many different samples each column names."""
    return [len({found[0] for cell in set(cells) if (found := matcher.find(cell))}) for cells in _columns(rows)]


def _name_column(
    path: Path, headings: list[str], rows: list[Row], matcher: Matcher, label: int | None, numbered: bool
) -> int:
    """Return the column that names the samples. Two that both fit, and that nothing else tells apart, are an error."""
    columns, counts = _columns(rows), dict(enumerate(_matches(rows, matcher)))
    titles = [_cell(headings, place) for place in counts]
    counting = [list(map(str, range(start, start + len(rows)))) for start in (0, 1)]
    headed = [place for place in counts if words(titles[place]) & NAME_WORDS - {"index", "row"}]
    others = {
        place: count
        for place, count in counts.items()
        if place != label and titles[place].casefold() not in LABEL_WORDS - {"y"}
    }
    # A count of the rows names files only where nothing else does. pandas' index need not be in order.
    index = bool(headings) and titles[0] in ("", "Unnamed: 0") and columns[0][0].isdigit()
    counters = [place for place in others if COUNTER.fullmatch(titles[place]) and list(columns[place]) in counting]
    rest = {place: count for place, count in others.items() if place not in counters + [0] * index}
    rival = headed or 2 * max(rest.values(), default=0) > max(counts.values()) * (not index)
    if rival and not numbered and sum(map(any, columns)) > 2:
        others = rest
    others = others if any(others.values()) or (headed and others) else counts
    fitting = [place for place, count in others.items() if count >= 0.9 * max(others.values())]
    for evidence in (
        lambda place: any(re.search(r"[^\W\d]|/", cell) and matcher.find(cell) for cell in columns[place]),
        lambda place: titles[place].casefold() in ("file", "filename", "filepath", "path"),
        lambda place: place in headed or (numbered and titles[place].casefold() in ("index", "row")),
        lambda place: any("." in cell for cell in columns[place]),
        lambda place: not place and sum(map(any, columns)) == 2,
    ):
        fitting = list(filter(evidence, fitting)) or fitting
    for place in fitting[1:]:
        for row, own, other in zip(rows, columns[fitting[0]], columns[place], strict=True):
            if (found := matcher.find(own)) and (again := matcher.find(other)) and not set(found) & set(again):
                both = " and ".join(repr(titles[each] or f"column {each + 1}") for each in (fitting[0], place))
                raise InputError(
                    f"{path}: {both} both name samples, and row {row[0]} has {own} and {other}; "
                    "head the right one `file`, or remove the other"
                )
    return max(fitting, key=lambda place: len(columns[place][0]))


def _split_heading(rows: list[Row], names: int, matcher: Matcher) -> tuple[list[str], list[Row]]:
    """Return the headings, if there are any, and the rows below. What stands above the headings is a title."""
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
    """Return the column of labels. Columns of 0 and 1 with one 1 in each row first become one, of their headings."""
    used = {place for _, cells in rows for place, cell in enumerate(cells) if cell} - taken
    headed = {place for place, heading in enumerate(headings) if heading} - taken
    classes = [place for place in used & headed if headings[place].casefold() not in NAME_WORDS]
    if len(classes) > 1 and (ones := _one_hot(rows, classes)):
        width = max(len(cells) for _, cells in rows)
        for (_, cells), one in zip(rows, ones, strict=True):
            cells += [*[""] * (width - len(cells)), "" if one is None else headings[one]]
        return width
    for candidates in (
        [place for place in headed if headings[place].casefold() == "label"],
        [place for place in headed if headings[place].casefold() in LABEL_WORDS],
        [place for place in headed if words(headings[place]) & LABEL_WORDS],
        classes,
        list(used),
    ):
        if len(candidates) == 1:
            spilt = [number for number, cells in rows if any(cells[len(headings) :])] if headings else []
            if spilt and candidates[0] == len(headings) - 1:
                raise InputError(f"{path}: {_rows(spilt)} more cells than headings; put the label in quotation marks")
            if candidates is classes:
                note(f"{path.name}: the labels are taken from its column {headings[candidates[0]]}")
            return candidates[0]
        if candidates:
            break
    choice = ", ".join(headings[place] for place in sorted(headed)) or "a first row of headings"
    raise InputError(f"{path}: it is not clear which column has the labels; name it with --label-column ({choice})")


def _one_hot(rows: list[Row], places: list[int]) -> list[int | None] | None:
    """Return the place of each row's only 1, with None for an empty row, if all its other cells are 0."""
    ones: list[int | None] = []
    for _, cells in rows:
        marks = [re.sub(r"[.,]0+$", "", _cell(cells, place)).lower() for place in places]
        marks = [{"true": "1", "false": "0"}.get(mark, mark) for mark in marks]
        if any(marks) and (marks.count("1") != 1 or set(marks) != {"0", "1"}):
            return None
        ones.append(places[marks.index("1")] if any(marks) else None)
    return ones


def _rows(numbers: list[int]) -> str:
    more = f" and {len(numbers) - ROWS_NAMED} more" * (len(numbers) > ROWS_NAMED)
    listed = ", ".join(map(str, numbers[:ROWS_NAMED])) + more
    return f"row {listed} has" if len(numbers) == 1 else f"rows {listed} have"


def _entries(path: Path, rows: list[tuple], matcher: Matcher, samples: list[tuple[str, str]]) -> dict[int, Entry]:
    entries: dict[int, Entry] = {}
    missing: dict[int, str] = {}
    if errors := [number for number, _, label, _ in rows if label in EXCEL_ERRORS]:
        note(f"{path.name}: {_rows(errors)} an error such as #N/A for a label, so {len(errors)} count as unlabelled")
    for number, name, label, group in rows:
        label = "" if label in EXCEL_ERRORS else label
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
        example = f"such as {next(iter(missing.values()))!r}"
        raise InputError(f"{path}: {_rows(list(missing))} no file in the data, {example}; mend or remove them")
    return entries
