"""Every kind of recipe on another device: a GPU where there is one, and else a pretended one."""

import contextlib

import numpy as np
import pretend_device
import pytest
import torch
from support import fit
from test_backprop import NARROW
from test_export import PAPER

from plastica.data import Dataset
from plastica.model import devices
from plastica.recipes import catalogue
from plastica.runs import folder as runs

DEVICE = "cuda" if torch.cuda.is_available() else "meta"
FAST = ["learning.steps={steps}", "layers.5.units=32", "learning.batch=16"]
CNN = [*NARROW, "readout.batch=16", "readout.epochs=0.01", "readout.least_steps={steps}"]
RECIPES = {
    "graded": ("fast", FAST),
    "tuned": ("fast", [*FAST, "tuning.epochs=0", "tuning.least_steps={steps}", "tuning.competition=0.1"]),
    "constrained": ("fast", [*FAST, "constraint=binary", "readout.constraint=positive"]),
    "winners": ("paper-mnist-tuned", [*PAPER, "learning.steps={steps}", "readout.steps={steps}", "input.flip=true"]),
    "signals": ("signals", ["learning.steps={steps}", "layers.0.groups=8"]),
    "audio": ("audio", ["learning.steps={steps}", "layers.6.units=32", "learning.batch=8"]),
    "ensemble": ("small-cnn", [*CNN, 'members=[["constraint=levels(4)"], ["constraint=dale", "input.rotate=5"]]']),
}


@pytest.fixture
def device(monkeypatch):
    with pretend_device.pretending(monkeypatch) if DEVICE == "meta" else contextlib.nullcontext():
        yield DEVICE


def fitted(digits, case, steps, device):
    name, changes = RECIPES[case]
    training, test = digits[0].subset(np.arange(120)), digits[1].subset(np.arange(40))
    if name in ("signals", "audio"):
        training, test = (Dataset(part.samples.reshape(-1, 1, 64), part.labels) for part in (training, test))
    recipe = catalogue.load(name, [change.replace("{steps}", str(steps)) for change in changes])
    return fit(recipe, training, device=device).model, test


@pytest.mark.parametrize("case", RECIPES)
def test_a_run_from_a_device_gives_the_same_answers_on_a_processor(digits, tmp_path, device, case):
    model, test = fitted(digits, case, 3, device)
    assert model.readout.state_dict().popitem()[1].device.type == device
    runs.write(model, tmp_path)
    assert np.allclose(runs.read(tmp_path).outputs(test), model.outputs(test), atol=0.02)


@pytest.mark.skipif(DEVICE != "meta", reason="benchmarks/gpu.py watches a real one")
@pytest.mark.parametrize("case", ["graded", "tuned", "winners", "signals", "ensemble"])
def test_no_step_waits_for_the_device(digits, device, case, monkeypatch):
    monkeypatch.setattr("plastica.training.softmax.CURVE_POINTS", 1)
    monkeypatch.setattr("plastica.training.backprop.CURVE_POINTS", 1)
    counts = []
    for steps in 2, 4:
        pretend_device.waits.clear()
        recipe, changes = RECIPES[case]
        monkeypatch.setitem(
            RECIPES, case, (recipe, [*changes, *["readout.penalty=100"] * (case in ("graded", "tuned", "signals"))])
        )
        fitted(digits, case, steps, device)
        counts.append(sorted(pretend_device.waits))
    assert counts[0] and counts[0] == counts[1]


def test_the_command_line_writes_its_report_from_a_device(plastica, digit_folders, tmp_path, device):
    command = "fit", digit_folders / "train", "--unlabelled", digit_folders / "test", "-o", tmp_path / "run"
    settings = (f"--set={change.format(steps=2)}" for change in FAST)
    assert plastica(*command, "--recipe", "fast", *settings, "--device", device).status == 0
    assert plastica("evaluate", tmp_path / "run", digit_folders / "test", "--device", device).status == 0


def test_auto_takes_a_gpu_only_where_there_is_one(monkeypatch):
    for cuda, mps, expected in (True, True, "cuda"), (False, True, "mps"), (False, False, "cpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda cuda=cuda: cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda mps=mps: mps)
        assert devices.resolve("auto") == expected
