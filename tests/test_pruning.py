import json
import shutil

import numpy as np
import pytest
import torch
from support import fit
from test_cli import QUICK, assert_refused
from test_export import WINNERS
from torch.testing import assert_close

from plastica import CompetitiveClassifier, InputError
from plastica.data import Dataset
from plastica.recipes import catalogue
from plastica.runs import folder as runs
from plastica.training import pruning
from plastica.training.pruning.narrowing import narrowed
from plastica.training.pruning.selection import select_units


def test_needed_units_are_found_and_repeats_passed_over():
    x = torch.randn(500, 1, 20, 2)
    x[:, 0, 4] = x[:, 0, 3]
    targets = 5 * x[:, 0, 3] + x[:, 0, 7] + x[:, 0, 11]
    assert select_units(x, targets, 3).tolist() in ([[3, 7, 11]], [[4, 7, 11]])


def test_a_layer_behind_a_dropped_repeat_computes_what_it_did(digits):
    data = digits[0].subset(np.arange(200))
    model = fit(catalogue.load("fast", ["learning.steps=2", "layers.1.units=16"]), data).model
    model.network[1].weight[8:] = model.network[1].weight[:8]
    narrow = narrowed(model, 1, 8, data, torch.empty(0))
    assert_close(*(each.features(data)[:, -1000:] for each in (narrow, model)), rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("default", ["learning.steps=4"]),
        ("fast", ["learning.steps=4", "constraint=binary"]),
        ("paper-mnist-tuned", WINNERS),
        ("signals", []),
    ],
)
def test_a_pruned_model_is_smaller_and_about_as_right(digits, name, changes):
    training, test = digits[0].subset(np.arange(500)), digits[1]
    if name == "signals":
        training, test = (Dataset(part.samples.reshape(-1, 1, 64), part.labels) for part in (training, test))
    whole = fit(catalogue.load(name, changes), training, test).model
    small = fit(pruning.prune(whole, training, 3, []), training, test).model
    assert small.size.products < 0.5 * whole.size.products and small.width < 0.6 * whole.width
    assert small.history.scores["accuracy"] > whole.history.scores["accuracy"] - 0.04 > 0.7
    assert whole.accuracy(test) == whole.history.scores["accuracy"]


def test_kept_groups_of_a_signal_layer_count_as_before():
    data = Dataset(np.random.default_rng(0).normal(size=(30, 2, 40)), np.arange(30) % 3)
    whole = fit(catalogue.load("signals"), data).model
    small = pruning.prune(whole, data, 3, [])
    assert torch.cdist(small.features(data).T, whole.features(data).T).amin(1).max() < 0.01


def test_the_command_finds_the_runs_own_data(plastica, digit_folders, tmp_path, no_report):
    data = shutil.copytree(digit_folders, tmp_path / "a" / "data")
    plastica("fit", data / "train", "--test", data / "test", "-o", tmp_path / "a" / "run", *QUICK)
    assert str(tmp_path) not in (tmp_path / "a" / "run" / runs.MANIFEST).read_text()
    run = (tmp_path / "a").rename(tmp_path / "b") / "run"
    before, facts = (run / runs.WEIGHTS).read_bytes(), json.loads(plastica("prune", run, "--json").out)
    assert facts["run"] == f"{run}-pruned" and facts["accuracy"] > 0.9 and facts["unpruned_accuracy"] > 0.9
    assert facts["features"] < runs.read(run).width and facts["speed_up"] > 0
    assert_refused(plastica("prune", run, "-o", run, "--overwrite"), "keeps the run")
    assert_refused(plastica("prune", run, "-o", tmp_path / "c", "--speed-up", "1"), "more than 1")
    shutil.rmtree(tmp_path / "b" / "data")
    assert_refused(plastica("prune", run, "-o", tmp_path / "c"), "give DATA")
    plain = plastica("prune", run, digit_folders / "train", "-o", tmp_path / "c", "--set", "tuning.epochs=0", "--json")
    assert "accuracy" not in json.loads(plain.out) and "--test" in plain.err
    assert (run / runs.WEIGHTS).read_bytes() == before


def test_a_classifier_gives_a_pruned_one(digits):
    (X, y), test = (digits[0].samples[:300], digits[0].labels[:300]), digits[1]
    whole = CompetitiveClassifier("fast").fit(X, y)
    small = whole.prune(X, y, speed_up=2)
    assert small.embed(X[:1]).size < whole.embed(X[:1]).size and small.score(test.samples, test.labels) > 0.85
    with pytest.raises(InputError, match="as narrow"):
        CompetitiveClassifier("signals", settings={"layers.0.groups": 8}).fit(X[:, 0, 0], y).prune(X[:, 0, 0], y)


def test_a_wide_run_can_be_cut_to_the_narrowest(digits):
    data = digits[0].subset(np.arange(60))
    whole = fit(catalogue.load("large", ["learning.steps=1"]), data).model
    assert [getattr(layer, "units", 0) for layer in pruning.prune(whole, data, 1000, []).recipe.layers[1::4]] == [
        32,
        32,
    ]


def test_a_self_trained_run_trains_itself_again(digits):
    (X, y), rest = (digits[0].samples[:50], digits[0].labels[:50]), digits[0].samples[50:600]
    small = CompetitiveClassifier("fast").fit(X, y, rest).prune(X, y, 2, rest)._model
    assert small.history.self_training_rounds is not None and small.recipe.tuning is None
