import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import write_idx
from PIL import Image

from plastica.data import sheets
from plastica.runs import folder as runs

QUICK = ["--recipe", "fast", "--set", "learning.steps=3"]


@pytest.fixture
def run(digit_run, tmp_path):
    return shutil.copytree(digit_run, tmp_path / "run")


def assert_refused(done, message):
    lines = [line for line in done.err.splitlines() if not line.startswith("note: ")]
    assert (done.status, done.out, len(lines)) == (2, "", 1), done.err
    assert message in lines[0]


def as_json(done):
    assert done.status == 0, done.err
    return json.loads(done.out)


def test_demo(plastica, tmp_path):
    done = plastica("demo", "-o", tmp_path / "demo")
    assert done.status == 0
    assert runs.read(tmp_path / "demo").history.scores["accuracy"] > 0.95


def test_fit_evaluate_predict_and_embed_agree(plastica, digit_folders, tmp_path):
    test, run = digit_folders / "test", tmp_path / "run"
    fitted = json.loads(plastica("fit", digit_folders / "train", "--test", test, "-o", run, "--json", *QUICK).out)
    assert fitted["samples"] == 150 and fitted["accuracy"] > 0.85
    assert {path.name for path in run.iterdir()} == {"run.json", "weights.safetensors", "report.html", *runs.PICTURES}
    run = run.rename(tmp_path / "moved")
    assert json.loads(plastica("evaluate", run, test, "--json").out)["accuracy"] == pytest.approx(fitted["accuracy"])
    printed = plastica("predict", run, test).out
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert np.mean([row["sample"].startswith(row["label"]) for row in rows]) == pytest.approx(fitted["accuracy"])
    plastica("predict", run, test, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == printed
    plastica("embed", run, test, "-o", tmp_path / "out.npy")
    model = runs.read(run)
    logits = np.load(tmp_path / "out.npy") @ model.readout.weight.numpy() + model.readout.bias.numpy()
    assert model.classes[logits.argmax(1)].tolist() == [row["label"] for row in rows]


def test_a_new_readout_on_an_old_runs_features(plastica, run, digit_folders, tmp_path):
    for name, source in (("round", "zero"), ("straight", "one")):
        shutil.copytree(digit_folders / "test" / source, tmp_path / "new" / name)
    command = "fit", tmp_path / "new", "--from", run, "-o", tmp_path / "second"
    assert_refused(plastica(*command, "--set", "layers.1.units=8"), "features are kept")
    assert plastica(*command, "--set", "readout.penalty=10").status == 0
    old, new = runs.read(run), runs.read(tmp_path / "second")
    assert (new.classes.tolist(), new.history.penalty) == (["round", "straight"], 10)
    assert all(map(torch.equal, old.network.state_dict().values(), new.network.state_dict().values(), strict=False))
    assert plastica("predict", tmp_path / "second", digit_folders / "train" / "zero").out.count("straight") == 0


def test_classes_match_by_name(plastica, run, digit_folders, tmp_path):
    shutil.copytree(digit_folders / "test" / "zero", tmp_path / "some" / "zero")
    assert json.loads(plastica("evaluate", run, tmp_path / "some", "--json").out)["accuracy"] > 0.85
    (tmp_path / "some" / "zero").rename(tmp_path / "some" / "nought")
    assert_refused(plastica("evaluate", run, tmp_path / "some"), "'nought'")


def test_bad_input_leaves_nothing_behind(plastica, digit_folders, tmp_path):
    train, out = digit_folders / "train", tmp_path / "out"
    out.mkdir()
    other = write_idx(tmp_path / "images", np.zeros((2, 9, 9), np.uint8))
    write_idx(tmp_path / "labels", np.arange(2, dtype=np.uint8))
    (tmp_path / "one" / "only").mkdir(parents=True)
    Image.new("L", (16, 16)).save(tmp_path / "one" / "only" / "a.png")
    for arguments, message in [
        ([tmp_path / "missing"], "no such file"),
        ([train, "--set", "readout.stepz=1"], "readout.stepz"),
        ([train, "--recipe", "nameless"], "no such recipe"),
        ([train, "--device", "abacus"], "abacus"),
        ([train, "--test", other], "(1, 9, 9)"),
        ([other, "--recipe", "paper-mnist"], "does not fit"),
        ([train, "--test", train, "--unlabelled", digit_folders], "no fair test"),
        ([train / "one"], "no labels"),
        ([tmp_path / "one"], "only one class"),
    ]:
        assert_refused(plastica("fit", "-o", out / "run", *QUICK, *arguments), message)
        assert not list(out.iterdir())


def test_only_a_run_is_ever_overwritten(plastica, run, digit_folders):
    command = "fit", digit_folders / "train", "-o", run, "--seed", 5, *QUICK
    assert_refused(plastica(*command), "--overwrite")
    assert runs.read(run).seed == 0
    assert plastica(*command, "--overwrite").status == 0
    assert runs.read(run).seed == 5
    (run / "thesis.txt").write_text("years of work")
    assert_refused(plastica(*command, "--overwrite"), "thesis.txt")
    assert_refused(plastica("predict", run, digit_folders / "test", "-o", run / "run.json"), ".csv")


def test_a_failed_save_keeps_the_old_run(plastica, run, digit_folders, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("plastica.report.write", full)
    assert_refused(plastica("fit", digit_folders / "train", "-o", run, "--seed", 5, "--overwrite", *QUICK), "No space")
    assert runs.read(run).seed == 0
    assert list(run.parent.iterdir()) == [run]


def test_damaged_and_later_runs_are_named(plastica, run, digit_folders):
    (run / "weights.safetensors").write_bytes(b"half")
    assert_refused(plastica("predict", run, digit_folders / "test"), "damaged")
    (run / "run.json").write_text('{"format": 99}')
    assert_refused(plastica("predict", run, digit_folders / "test"), "upgrade")
    assert_refused(plastica("predict", digit_folders, digit_folders / "test"), "not a run folder")


def test_only_formulas_are_escaped():
    sheets.write(file := io.StringIO(), [("=1+1", "-1"), ("a,b", "007"), ("-x+1", "@a")])
    assert file.getvalue().splitlines() == ["'=1+1,-1", '"a,b",007', "'-x+1,'@a"]


@pytest.mark.parametrize("arguments", [["--help"], ["recipes"], ["recipes", "paper-mnist"]])
def test_help_and_recipes_do_not_import_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "plastica", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout
    assert " torch" not in done.stderr
