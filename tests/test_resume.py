"""A fit that is stopped anywhere ends as an unbroken one does."""

import itertools

import pytest
from test_backprop import NARROW
from test_cli import QUICK, assert_refused
from test_export import PAPER

from plastica.api import runs as api
from plastica.runs import folder as runs
from plastica.runs.workspace import claim
from plastica.training import checkpoints

SHORT = ["readout.batch=40", "readout.epochs=1", "input.flip=true"]
RECIPES = {
    "fast": ["learning.steps=3", "layers.5.units=32"],
    "default": [
        "learning.steps=1",
        "layers.5.units=32",
        "tuning.epochs=1",
        "tuning.batch=50",
        "tuning.competition=0.1",
    ],
    "paper-mnist-tuned": [*PAPER, "learning.steps=4", "readout.steps=4", "constraint=binary"],
    "paper-mnist-backprop": ["layers.0.padding=2", "readout.steps=5"],
    "small-cnn": [*NARROW, *SHORT, 'members=[["constraint=binary"], ["constraint=orthogonal"], ["constraint=dale"]]'],
}


@pytest.fixture(autouse=True)
def checkpoints_at_every_step(monkeypatch, no_report):
    monkeypatch.setattr("plastica.model.model.CELLS_PER_BATCH", 256 * 40)
    monkeypatch.setattr(checkpoints, "SECONDS", 0)


def stop_after(monkeypatch, period):
    """Ctrl-C after each `period` checkpoints."""
    write, count = api.write_state, itertools.count(1)

    def stopping(*arguments):
        write(*arguments)
        if next(count) % period == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(api, "write_state", stopping)


@pytest.mark.parametrize("recipe", RECIPES)
def test_resumed_weights_are_identical(recipe, plastica, digit_folders, tmp_path, monkeypatch):
    command = "fit", digit_folders / "train", "--recipe", recipe, *(f"--set={change}" for change in RECIPES[recipe])
    assert plastica(*command, "-o", tmp_path / "whole").status == 0
    stop_after(monkeypatch, 3 if recipe == "small-cnn" else 1)
    stops = next(count for count in range(20) if plastica(*command, "-o", tmp_path / "run", "--resume").status == 0)
    assert stops >= 4 and not (tmp_path / "run" / runs.UNFINISHED).exists()
    for name in (runs.WEIGHTS, runs.MANIFEST):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_only_the_same_fit_resumes(plastica, digit_folders, tmp_path, monkeypatch):
    run = tmp_path / "run"
    command = "fit", digit_folders / "train", "-o", run, *QUICK
    with monkeypatch.context() as patch:
        stop_after(patch, 1)
        plastica(*command)
    assert_refused(plastica(*command), "--resume")
    assert_refused(plastica("predict", run, digit_folders / "test"), "not finished")
    for _ in ("unfinished", "finished"):
        assert_refused(
            plastica(*command, "--resume", "--set", "learning.rate=2"), "learning.rate was 1.0, and is now 2.0"
        )
        assert_refused(plastica("fit", digit_folders / "test", *command[2:], "--resume"), "labelled.shape.0 was 150")
        assert plastica(*command, "--resume").status == 0
    (run / "net.onnx").touch()
    written = (run / runs.WEIGHTS).stat().st_mtime_ns
    assert plastica(*command, "--resume").status == 0 and (run / runs.WEIGHTS).stat().st_mtime_ns == written


def test_a_second_fit_into_one_folder_is_refused(plastica, digit_folders, tmp_path):
    with claim(tmp_path / "run"):
        for flags in ([], ["--overwrite"], ["--resume"]):
            assert_refused(plastica("fit", digit_folders / "train", "-o", tmp_path / "run", *flags), "another fit")


def test_a_full_disk_keeps_the_last_checkpoint(plastica, digit_folders, tmp_path, monkeypatch):
    resource, write = pytest.importorskip("resource"), api.write_state
    limits, command = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        ("fit", digit_folders / "train", "-o", tmp_path / "run", *QUICK),
    )

    def filling(path, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]) if path.exists() else limits)
        try:
            write(path, *arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch:
        patch.setattr(api, "write_state", filling)
        assert_refused(plastica(*command), "free space")
    assert (tmp_path / "run" / runs.UNFINISHED / "checkpoint.safetensors").exists()
    assert plastica(*command, "--resume").status == 0
    assert plastica(*command[:3], tmp_path / "whole", *QUICK).status == 0
    assert (tmp_path / "run" / runs.WEIGHTS).read_bytes() == (tmp_path / "whole" / runs.WEIGHTS).read_bytes()
