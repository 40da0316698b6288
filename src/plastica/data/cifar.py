"""CIFAR-10's binary version: records of one label byte, then the red, green and blue planes of 32×32 pixels."""

from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset, from_splits
from plastica.data.storage import Stored, chained, mapped, spans
from plastica.errors import InputError

CLASSES = np.array(["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"])
RECORD = 1 + 3 * 32 * 32
FILES = {"train": "data_batch_*.bin", "test": "test_batch.bin"}


def is_cifar(path: Path) -> bool:
    return (path / "data_batch_1.bin").is_file() if path.is_dir() else path.suffix.lower() == ".bin"


def read_cifar(path: Path) -> Dataset:
    if not path.is_dir():
        return _read([path])
    return from_splits(
        {split: _read(files) for split in FILES if (files := sorted(path.glob(FILES[split])))}, str(path)
    )


def _read(files: list[Path]) -> Dataset:
    batches, labels = [], []
    for file in files:
        count, rest = divmod(file.stat().st_size, RECORD)
        batches.append(batch := Stored(file.open("rb"), (count, RECORD), np.uint8))
        labels += (own := [batch[span][:, 0].copy() for span in spans(batch)])
        if rest or not own or max(part.max() for part in own) >= len(CLASSES):
            raise InputError(f"{file}: it is not a whole CIFAR-10 batch of {RECORD:,}-byte records; fetch it again")
    pictures = mapped(chained(batches), lambda records: records[:, 1:].reshape(-1, 3, 32, 32))
    return Dataset(pictures, CLASSES[np.concatenate(labels)], source=str(files[0]))
