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
    sheets.save(path, rows)
