"""Pictures that are decoded whenever they are needed, and pictures in tar archives."""

import gzip
import io
import json
import shutil
import tarfile

import numpy as np
import pytest
import tifffile
from PIL import Image
from test_cli import QUICK

from plastica import InputError
from plastica.data import Target, decoding, read
from plastica.data.job import gather
from plastica.data.sources import Sources
from plastica.runs import folder as runs

PICTURES = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)


def png(values):
    Image.fromarray(values).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pack(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def shard(path, rows):
    members = [{f"v1.0/{row}.png": png(PICTURES[row]), f"v1.0/{row}.cls": b"00%d\n" % (row % 2)} for row in rows]
    return pack(path, {name: content for sample in members for name, content in sample.items()} | {"a.json": b"{}"})


def test_shards_give_samples_labels_and_splits(tmp_path):
    for name, rows in ("set-train-000", [1, 0]), ("set-train-001", [2, 3]), ("set-validation-000", [4, 5]):
        shard(tmp_path / f"{name}.tar", rows)
    job = gather(Sources(tmp_path), Target())
    assert np.array_equal(job.training.samples[:], PICTURES[:4].transpose(0, 3, 1, 2))
    assert job.training.labels.tolist() == ["000", "001"] * 2
    assert job.test.names == ["set-validation-000.tar/v1.0/4.png", "set-validation-000.tar/v1.0/5.png"]
    assert read(tmp_path / "set-train-001.tar", Target()).names == ["v1.0/2.png", "v1.0/3.png"]


def test_an_archive_of_class_folders_reads_like_the_folder(tmp_path):
    tifffile.imwrite(deep := io.BytesIO(), PICTURES[1].astype(np.uint16) * 257)
    members = {"./cat/a.png": png(PICTURES[0]), "./dog/b.tif": deep.getvalue(), "./dog/._b.tif": b"litter"}
    found = read(pack(tmp_path / "pets.tar", members), Target())
    assert found.labels.tolist() == ["cat", "dog"]
    assert np.array_equal(found.samples[:], PICTURES[:2].transpose(0, 3, 1, 2).astype(np.uint16) * 257)


def test_a_backup_among_pictures_is_passed_over(tmp_path):
    (tmp_path / "a.png").write_bytes(png(PICTURES[0]))
    shard(tmp_path / "backup.tar", [1, 2])
    assert read(tmp_path, Target()).names == ["a.png"]


@pytest.mark.parametrize("kept", [0, 600, 1024, 2048, 2100])
def test_a_shard_that_was_cut_short_is_refused(tmp_path, kept):
    path = shard(tmp_path / "a.tar", range(6))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"a\.tar: it is no plain tar file, or is damaged"):
        read(path, Target())


def test_other_faults_of_shards_are_named(tmp_path):
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(shard(tmp_path / "a.tar", [0]).read_bytes()))
    with pytest.raises(InputError, match="decompress"):
        read(tmp_path / "a.tar.gz", Target())
    with pytest.raises(InputError, match=r"b\.tar/1\.png: it cannot be read"):
        read(pack(tmp_path / "b.tar", {"0.png": png(PICTURES[0]), "1.png": b"junk"}), Target())
    with pytest.raises(InputError, match="share one label"):
        read(pack(tmp_path / "c.tar", {"0.png": png(PICTURES[0]), "0.depth.png": b"", "0.cls": b"1"}), Target())


def test_val_is_scored_where_test_has_no_labels(tmp_path):
    for row, name in enumerate(["train/a/0", "train/b/1", "val/a/2", "val/b/3", "test/4"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.png").write_bytes(png(PICTURES[row]))
    assert gather(Sources(tmp_path), Target()).test.names == ["val/a/2.png", "val/b/3.png"]


def test_a_stream_equals_the_kept_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "BYTES_PER_OPENING", 2**20)
    for row, values in enumerate([*PICTURES[:2, ..., 0], *PICTURES[2:5], PICTURES[5, ..., 0].astype(np.uint16)]):
        (tmp_path / f"{row}.png").write_bytes(png(values))
    (tmp_path / "2 broken.png").touch()
    kept = read(tmp_path, Target(), skip_bad=True)
    monkeypatch.setattr(decoding, "MAX_KEPT_CELLS", 0)
    stream = read(tmp_path, Target(), skip_bad=True)
    assert np.array_equal(stream.samples[[5, 0, 2]], kept.samples[[5, 0, 2]]) and stream.skipped == kept.skipped
    (tmp_path / "3.png").unlink()
    assert stream.fingerprint() == kept.fingerprint() and stream.peak == kept.peak
    with pytest.raises(InputError, match=r"3\.png: it could be read before"):
        stream.samples[:]


def test_a_fit_from_streamed_shards_equals_one_from_the_folder(
    plastica, digit_folders, tmp_path, monkeypatch, no_report
):
    folder = plastica("fit", digit_folders, "-o", tmp_path / "kept", *QUICK, "--json")
    monkeypatch.setattr(decoding, "MAX_KEPT_CELLS", 0)
    for split in "train", "test":
        shutil.make_archive(tmp_path / "shards" / split, "tar", digit_folders / split)
    shards = plastica("fit", tmp_path / "shards", "-o", tmp_path / "stream", *QUICK, "--json")
    assert json.loads(shards.out)["accuracy"] == json.loads(folder.out)["accuracy"]
    assert (tmp_path / "stream" / runs.WEIGHTS).read_bytes() == (tmp_path / "kept" / runs.WEIGHTS).read_bytes()
