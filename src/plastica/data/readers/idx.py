"""The IDX format of MNIST: two zero bytes, a type, a number of axes, their big-endian sizes, then the values."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.target import Target
from plastica.errors import InputError

TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
GZIP = b"\x1f\x8b"
MAX_BYTES = 2**33


def is_idx(head: bytes) -> bool:
    """Return whether a file that starts so is IDX, or gzipped."""
    return head[:2] == GZIP or (len(head) > 3 and head[:2] == b"\0\0" and head[2] in TYPES and head[3] > 0)


def read_idx(path: Path, target: Target) -> Dataset:
    """Read grey pictures, with the labels file beside them if there is one."""
    pictures = _read_array(path)
    if pictures.ndim != 3:
        raise InputError(f"{path}: its shape is {pictures.shape}, not (pictures, height, width); give the images file")
    labels = None
    if labels_path := _labels_beside(path):
        labels = _read_array(labels_path)
        if labels.shape != pictures.shape[:1]:
            raise InputError(
                f"{labels_path}: it has labels of shape {labels.shape} for {len(pictures)} pictures; "
                f"use the labels file that belongs to {path.name}"
            )
    return Dataset(pictures[:, None], labels, source=str(path))


def _labels_beside(path: Path) -> Path | None:
    name = re.sub(r"images(?!.*images)", "labels", path.name).replace("idx3", "idx1").removesuffix(".gz")
    candidates = [path.with_name(name), path.with_name(name + ".gz")]
    return next((candidate for candidate in candidates if candidate != path and candidate.is_file()), None)


def _read_array(path: Path) -> np.ndarray:
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == GZIP else raw
        try:
            head = file.read(4)
            if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in TYPES:
                raise InputError(f"{path}: it is not an IDX file; give an IDX images file or a folder of pictures")
            dtype = np.dtype(TYPES[head[2]])
            shape = tuple(int.from_bytes(file.read(4)) for _ in range(head[3]))
            size = math.prod(shape) * dtype.itemsize
            if size > MAX_BYTES:
                raise InputError(f"{path}: its header claims {shape}, past the limit of 8 GiB; split it")
            values = file.read(size + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path}: it is damaged ({error}); fetch it again") from error
    if len(values) != size:
        raise InputError(f"{path}: its length does not match the shape {shape} in its header; fetch it again")
    return np.frombuffer(values, dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)
