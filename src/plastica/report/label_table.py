"""label-next.csv: the samples worth labelling next."""

from pathlib import Path

from plastica.data import Dataset, sheets


def write_table(path: Path, suggested: Dataset, training: Dataset, group: str | None) -> None:
    """Write the suggestions, with empty labels, above the labels so far: once filled in, it is the whole table."""
    rows = [["sample", "label", *filter(None, [group])]]
    for data in suggested, training.subset(training.firsts):
        labels = [""] * len(data) if data.labels is None else data.labels.ravel().tolist()
        groups = [""] * len(data) if data.groups is None else data.groups.tolist()
        rows += [[data.name(row), str(labels[row]), *[groups[row]] * bool(group)] for row in range(len(data))]
    # Excel takes a file for UTF-8 only if it starts with the mark.
    encoding = "utf-8" if all(cell.isascii() for row in rows for cell in row) else "utf-8-sig"
    with path.open("w", encoding=encoding, errors="surrogateescape", newline="") as file:
        sheets.write(file, rows)
