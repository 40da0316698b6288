"""CIFAR-10's binary version: records of one label byte, then the red, green and blue planes of 32×32 pixels."""

from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.storage import allocate
from plastica.errors import InputError

CLASSES = np.array(["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"])
RECORD = np.dtype([("label", np.uint8), ("picture", np.uint8, (3, 32, 32))])


def batch_files(path: Path) -> list[Path]:
    """A batch file, or the training batches in a folder. test_batch.bin is never among those."""
    if path.is_dir():
        return sorted(path.glob("data_batch_*.bin"))
    return [path] if path.suffix.lower() == ".bin" else []


def read_cifar(path: Path) -> Dataset:
    batches = [_records(file) for file in batch_files(path)]
    pictures = allocate((sum(map(len, batches)), *RECORD["picture"].shape), np.uint8)
    np.concatenate([batch["picture"] for batch in batches], out=pictures)
    return Dataset(pictures, CLASSES[np.concatenate([batch["label"] for batch in batches])], source=str(path))


def _records(file: Path) -> np.ndarray:
    size = file.stat().st_size
    if size and not size % RECORD.itemsize and (records := np.memmap(file, RECORD, "r"))["label"].max() < len(CLASSES):
        return records
    raise InputError(f"{file}: it is not a whole CIFAR-10 batch of {RECORD.itemsize:,}-byte records; fetch it again")
