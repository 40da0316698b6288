"""STL-10's binary files: 96×96 colour pictures stored column by column, and one label byte from 1 to 10 for each."""

from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.storage import Stored, map_rows
from plastica.data.target import Target
from plastica.errors import InputError

CLASSES = np.array(["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"])
FILES = {"train": "train_X.bin", "test": "test_X.bin", "unlabelled": "unlabeled_X.bin"}
SHAPE = 3, 96, 96


def read_stl(path: Path, target: Target) -> Dataset:
    """Read one split, streamed, with the labels file beside it if there is one."""
    count, rest = divmod(path.stat().st_size, int(np.prod(SHAPE)))
    beside = path.with_name(path.name.replace("_X.bin", "_y.bin"))
    labels = np.fromfile(beside, np.uint8) if beside.is_file() else None
    if rest or (labels is not None and (len(labels) != count or not np.isin(labels, range(1, 11)).all())):
        raise InputError(f"{path}: it or its labels file is not a whole file of STL-10; fetch them again")
    pictures = map_rows(Stored(path.open("rb"), (count, *SHAPE), np.uint8), lambda rows: rows.swapaxes(2, 3))
    return Dataset(pictures, None if labels is None else CLASSES[labels - 1], source=str(path))
