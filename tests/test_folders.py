"""Everything in a folder is used, or is named."""

import os
import shutil
import sys

import numpy as np
import pytest
from test_data import GREY, save

from plastica import InputError, memory
from plastica.data import Target, read
from plastica.data.job import gather
from plastica.data.sources import Sources


def filled(folder, *names):
    for place, name in enumerate(names):
        if name.endswith(".png"):
            save(folder / name, GREY + place)
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("file,label\n")
    return folder


def test_a_folder_beside_the_splits_is_no_class(tmp_path, caplog):
    data = read(filled(tmp_path, "train/ok/1.png", "train/bad/2.png", "test/bad/3.png", "outlines/bad/3.png"), Target())
    assert data.labels.tolist() == ["bad", "bad", "ok"] and "outlines/: left out" in caplog.text


def test_one_class_may_be_called_test(tmp_path, caplog):
    assert read(filled(tmp_path, "control/1.png", "test/2.png"), Target()).labels.tolist() == ["control", "test"]
    assert "test/: read as a class" in caplog.text


def test_masks_and_other_files_are_named(tmp_path, caplog):
    names = "a/1.png", "a/1_mask.png", "a/face_mask.png", "a/1.csv", "videos/1.mov", "train.csv", "test.csv"
    assert read(filled(tmp_path, *names), Target()).names == ["a/1.png", "a/face_mask.png"]
    assert all(name in caplog.text for name in ("a/1_mask.png", "a/1.csv", "videos/", "train.csv"))


def test_a_plot_does_not_hide_the_recordings(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.csv").write_text("a,b\n1,2\n4,3\n")
    assert read(filled(tmp_path, "plot.png"), Target()).shape == (2, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="it makes links and a pipe")
def test_broken_links_and_pipes_are_unreadable(tmp_path):
    (filled(tmp_path, "a/1.png") / "b").symlink_to("unmounted")
    (tmp_path / "a/self.png").symlink_to("self.png")
    os.mkfifo(tmp_path / "a/pipe.png")
    data = read(tmp_path, Target(), skip_bad=True)
    assert len(data) == 1 and set(data.skipped) == {str(tmp_path / name) for name in ("b", "a/self.png", "a/pipe.png")}
    with pytest.raises(InputError, match="3 files cannot be read"):
        read(tmp_path, Target())


def test_depth_has_a_limit(tmp_path):
    with pytest.raises(InputError, match="more than 64 deep"):
        read(filled(tmp_path, "d/" * 70 + "1.png"), Target())


@pytest.mark.parametrize("names", [("a/1.png", "b/2.png"), ("train/a/1.png", "test/a/2.png"), ("1.png", "2.png")])
def test_an_archive_of_a_folder_reads_as_the_folder(names, tmp_path):
    folder = read(filled(tmp_path / "pics", *names), Target())
    packed = read(tmp_path / shutil.make_archive(tmp_path / "pics", "tar", tmp_path, "pics"), Target())
    assert np.array_equal(packed.labels, folder.labels) and np.array_equal(packed.splits, folder.splits)


def test_labels_that_differ_only_in_case_are_noted(tmp_path, caplog):
    (tmp_path / "t.csv").write_text("1.png,Oak\n2.png,oak\n")
    gather(Sources(filled(tmp_path / "data", "1.png", "2.png"), labels=tmp_path / "t.csv"), Target())
    assert "Oak, oak: these labels differ only in letter case" in caplog.text


def test_npz_keys_are_used_or_named(tmp_path, caplog):
    np.savez(tmp_path / "a.npz", image=np.ones((2, 8, 8)), target=[3, 4], outcome=[0, 1])
    assert read(tmp_path / "a.npz", Target()).labels.tolist() == [3, 4] and "outcome" in caplog.text


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/slurm/job/step", "slurm/job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_jobs_memory_limit_is_seen(line, file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(line + "\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000\n")
    monkeypatch.setattr(memory, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CONTROL_GROUPS", tmp_path / "own")
    assert memory.available() < 1000
