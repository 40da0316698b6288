"""Readers of the public benchmarks' own formats, on small files written to those formats."""

import numpy as np
import pytest
import scipy.io

from plastica import InputError
from plastica.data import Target, read
from plastica.data.job import gather
from plastica.data.sources import Sources

PICTURES = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)


def test_cifar10_batches(tmp_path):
    for name, rows in (("data_batch_1", [0, 1]), ("data_batch_2", [2, 3]), ("test_batch", [4, 5])):
        (tmp_path / f"{name}.bin").write_bytes(b"".join(bytes([row]) + PICTURES[row].tobytes() for row in rows))
    job = gather(Sources(tmp_path), Target())
    assert np.array_equal(job.training.samples[:], PICTURES[:4]) and np.array_equal(job.test.samples[:], PICTURES[4:])
    assert read(tmp_path / "test_batch.bin", Target()).labels.tolist() == ["deer", "dog"]
    (tmp_path / "data_batch_2.bin").write_bytes(b"\0" * 5000)
    with pytest.raises(InputError, match="data_batch_2"):
        read(tmp_path, Target())


def test_svhn_files(tmp_path):
    for name, rows in (("train", slice(2)), ("extra", slice(2, 3)), ("test", slice(3, 6))):
        content = {
            "X": PICTURES[rows].transpose(2, 3, 1, 0),
            "y": np.array([[10], [1], [9], [2], [10], [3]], np.uint8)[rows],
        }
        scipy.io.savemat(tmp_path / f"{name}_32x32.mat", content, do_compression=True)
    training = gather(Sources(tmp_path), Target()).training
    assert np.array_equal(training.samples[:], PICTURES[:3]) and training.labels.tolist() == [0, 1, 9]
    test = tmp_path / "test_32x32.mat"
    assert read(test, Target()).labels.tolist() == [2, 0, 3]
    test.write_bytes(test.read_bytes()[:3000])
    with pytest.raises(InputError, match="SVHN"):
        read(test, Target())


def test_stl10_files(tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(7, 3, 96, 96), dtype=np.uint8)
    for name, rows in (("train", slice(2)), ("test", slice(2, 4)), ("unlabeled", slice(4, 7))):
        (tmp_path / f"{name}_X.bin").write_bytes(
            b"".join(plane.tobytes("F") for one in pictures[rows] for plane in one)
        )
    (tmp_path / "train_y.bin").write_bytes(bytes([1, 10]))
    (tmp_path / "test_y.bin").write_bytes(bytes([10, 2]))
    parts = gather(Sources(tmp_path), Target()).parts()
    assert np.array_equal(
        np.concatenate([parts[role].samples[:] for role in ("labelled", "test", "unlabelled")]), pictures
    )
    assert parts["labelled"].labels.tolist() == ["airplane", "truck"] and parts["unlabelled"].labels is None
