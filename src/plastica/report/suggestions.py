"""The unlabelled samples most worth labelling next."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from plastica.data import Dataset, sheets
from plastica.readout.tasks import answers
from plastica.training.model import Model

COUNT = 48
UNSURE_SHARE = 0.25


def suggest(model: Model, unlabelled: Dataset, most: int) -> tuple[Dataset, np.ndarray]:
    """Among `most` random samples, those whose two best classes are closest, picked to be unlike each other.

    Returns them with their outputs. For a regression, only being unlike counts.
    """
    distinct = np.unique(unlabelled.identities, return_index=True)[1]
    pool = unlabelled.subset(np.sort(np.random.default_rng(model.seed).permutation(distinct)[:most]))
    features = model.all_features(pool)
    outputs = answers(model.task, model.readout(features)).numpy(force=True)
    rows = np.arange(len(pool))
    if model.task == "classification":
        rows = np.diff(np.sort(outputs)[:, -2:])[:, 0].argsort()[: max(COUNT, int(UNSURE_SHARE * len(pool)))]
    directions = F.normalize((features - features.mean(0))[rows])
    likeness, chosen = directions @ directions.T, [0]
    while len(chosen) < min(COUNT, len(rows)):
        chosen.append(
            int(likeness[chosen].amax(0).index_fill_(0, likeness.new_tensor(chosen).long(), torch.inf).argmin())
        )
    return pool.subset(rows[chosen]), outputs[rows[chosen]]


def write_table(path: Path, wanted: Dataset, training: Dataset, group: str | None) -> None:
    """The suggestions, with empty labels, above the labels so far: once filled in, it is the whole table."""
    rows = [["sample", "label", *filter(None, [group])]]
    for data in wanted, training.subset(training.firsts):
        labels = [""] * len(data) if data.labels is None else data.labels.ravel().tolist()
        groups = [""] * len(data) if data.groups is None else data.groups.tolist()
        rows += [[data.name(row), str(labels[row]), *[groups[row]] * bool(group)] for row in range(len(data))]
    # Excel takes a file for UTF-8 only if it starts with the mark.
    encoding = "utf-8" if all(cell.isascii() for row in rows for cell in row) else "utf-8-sig"
    with path.open("w", encoding=encoding, errors="surrogateescape", newline="") as file:
        sheets.write(file, rows)
