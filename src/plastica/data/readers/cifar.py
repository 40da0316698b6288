"""CIFAR-10's binary version: records of one label byte, then the red, green and blue planes of 32×32 pixels."""

from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.storage import Stored, map_rows, spans
from plastica.data.target import Target
from plastica.errors import InputError

CLASSES = np.array(["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"])
RECORD = 1 + 3 * 32 * 32
FILES = {"train": r"data_batch_\d+\.bin", "test": r"test_batch\.bin"}


def read_cifar(path: Path, target: Target) -> Dataset:
    """Read one batch, streamed."""
    count, rest = divmod(path.stat().st_size, RECORD)
    batch = Stored(path.open("rb"), (count, RECORD), np.uint8)
    labels = [batch[span][:, 0].copy() for span in spans(batch)]
    if rest or not labels or max(part.max() for part in labels) >= len(CLASSES):
        raise InputError(f"{path}: it is not a whole CIFAR-10 batch of {RECORD:,}-byte records; fetch it again")
    pictures = map_rows(batch, lambda records: records[:, 1:].reshape(-1, 3, 32, 32))
    return Dataset(pictures, CLASSES[np.concatenate(labels)], source=str(path))
