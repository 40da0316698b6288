"""Real pictures: whole, at their own size, explained, and known for unfamiliar when they are."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import needs_onnx
from test_cli import as_json, assert_refused
from test_saved_runs import RUNS

import plastica as package
from plastica import CompetitiveClassifier, InputError, constraints
from plastica.nn import Pyramid
from plastica.runs import folder

BRIEF = {"learning.steps": 8, "learning.batch": 8, "layers.0.units": 64}


def surfaces(count, seed, size=(48, 160)):
    """A rough surface. Every other one has a small bright flaw near its right edge, whose place comes too."""
    random = np.random.default_rng(seed)
    x = 128 + 150 * gaussian_filter(random.normal(size=(count, 1, *size)), (0, 0, 2, 2))
    rows, columns = random.integers(8, size[0] - 12, count), random.integers(size[1] - 24, size[1] - 10, count)
    for picture, row, column in list(zip(x, rows, columns, strict=True))[1::2]:
        picture[0, row : row + 3, column : column + 3] = 255
    return x.clip(0, 255).astype(np.uint8), np.array(["sound", "flawed"] * (count // 2)), np.stack([rows, columns], 1)


@pytest.fixture(scope="module")
def fitted():
    return CompetitiveClassifier(settings=BRIEF).fit(*surfaces(40, 0)[:2])


def test_the_default_finds_a_small_flaw_near_the_edge_and_shows_where(fitted):
    X, y, places = surfaces(20, 1)
    assert isinstance(fitted.network_[0], Pyramid) and fitted.score(X, y) == 1
    peaks = np.array([np.unravel_index(found.argmax(), found.shape) for found in fitted.explain(X[1::2])])
    assert np.abs(peaks - places[1::2]).max() < 10


def test_confidence_falls_on_unfamiliar_pictures_but_labels_stand(fitted):
    noise = np.random.default_rng(0).integers(256, size=(6, 1, 48, 160), dtype=np.uint8)
    assert fitted.unfamiliar(noise).all() and fitted.unfamiliar(surfaces(60, 2)[0]).mean() <= 0.05
    assert fitted.predict_proba(noise).max() < 0.6
    logits = fitted._model.readout(torch.from_numpy(fitted.embed(noise)))
    assert np.array_equal(fitted.predict(noise), fitted.classes_[logits.argmax(1)])


def test_a_new_class_becomes_familiar(digits):
    X, y = digits[0].samples, digits[0].labels
    classifier = CompetitiveClassifier("fast").fit(X[y < 2][:100], y[y < 2][:100])
    assert classifier.unfamiliar(X[y == 4][60:]).mean() > 0.5
    assert classifier.partial_fit(X[y == 4][:60], [4] * 60).unfamiliar(X[y == 4][60:]).mean() < 0.1


def test_pictures_of_mixed_sizes_in_a_list():
    X, y, _ = surfaces(24, 0)
    mixed = [x[:, : 48 - place % 3, 2 * (place % 4) :] for place, x in enumerate(X)]
    assert CompetitiveClassifier(settings=BRIEF).fit(mixed, y).score(list(surfaces(8, 1, (50, 170))[0]), y[:8]) == 1


def test_the_readout_weighs_the_grid_where_the_place_is_the_class():
    X, _, _ = surfaces(120, 0, (72, 72))
    X, y = X[1::2], np.arange(60) % 2
    X[y == 1] = X[y == 1, ..., ::-1]
    classifier = CompetitiveClassifier(settings=BRIEF).fit(X[:40], y[:40])
    assert classifier._trainer.readout.mix == pytest.approx(list(classifier.network_[0].mixes["layout"].values()))
    assert classifier.score(X[40:], y[40:]) > 0.9
    few = CompetitiveClassifier().fit(X[:6], y[:6], features=classifier)
    assert few._trainer.readout.mix == pytest.approx(list(classifier.network_[0].mixes["general"].values()))


def test_pruning_and_constraints(fitted):
    X, y, _ = surfaces(40, 0)
    small = fitted.prune(X, y, speed_up=1.1)
    binary = CompetitiveClassifier(settings=BRIEF | {"constraint": "binary"}).fit(X, y)
    assert (
        small.embed(X[:1]).size < fitted.embed(X[:1]).size and len(verdict := constraints.check(binary.network_)) == 2
    )
    assert verdict and min(each.score(*surfaces(20, 1)[:2]) for each in (small, binary)) > 0.85


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Wide pictures among square ones, in class folders."""
    root = tmp_path_factory.mktemp("surfaces")
    for seed, (size, count) in enumerate([((96, 96), 28), ((96, 200), 12)]):
        for place, (x, label, _) in enumerate(zip(*surfaces(count, seed, size), strict=True)):
            (root / label).mkdir(exist_ok=True)
            Image.fromarray(x[0]).save(root / label / f"{seed}-{place}.png")
    return root


def test_the_commands(plastica, files, tmp_path):
    run, settings = tmp_path / "run", [f"--set={key}={value}" for key, value in BRIEF.items()]
    assert as_json(plastica("fit", files, "-o", run, "--json", *settings))["cv_accuracy"] > 0.9
    assert folder.read(run).inputs.shape == (1, 96, 96)
    assert "Where the evidence is" in (run / folder.REPORT).read_text(encoding="utf-8")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 96), dtype=np.uint8)).save(tmp_path / "noise.png")
    done = plastica("predict", run, files / "flawed" / "1-1.png", tmp_path / "noise.png")
    rows = {row["sample"][-7:]: row for row in csv.DictReader(done.out.splitlines())}
    assert list(rows["1-1.png"]) == ["sample", "label", "confidence", "unfamiliar"] and "1 of 2 samples" in done.err
    assert (rows["1-1.png"]["label"], rows["1-1.png"]["unfamiliar"], rows["ise.png"]["unfamiliar"]) == (
        "flawed",
        "false",
        "true",
    )
    for _ in range(2):
        assert plastica("explain", run, files, "-o", tmp_path / "maps").status == 0
    assert len(list((tmp_path / "maps").rglob("*.png"))) == 40
    drawn = np.array(Image.open(file := tmp_path / "maps" / "flawed" / "0-1.png.png"), int)
    assert (drawn[..., 0] - drawn[..., 2]).max(0).argmax() > 0.7 * drawn.shape[1]
    file.write_bytes(b"my own")
    assert_refused(plastica("explain", run, files, "-o", tmp_path / "maps"), "--overwrite")
    assert_refused(plastica("explain", run, files, "-o", files / "maps"), "inside the data")


def test_a_run_of_an_earlier_format_still_crops(digit_run):
    assert folder.read(digit_run).target.stretch
    assert not folder.read(RUNS / "format-3-tuned").target.stretch


@pytest.mark.parametrize("shape", [(1, 12, 12), (2, 40), (1, 6, 7, 8)])
def test_any_ridge_run_is_explained(shape):
    X = np.random.default_rng(0).normal(size=(12, *shape))
    maps = CompetitiveClassifier("fast", settings={"learning.steps": 1}).fit(X, np.arange(12) % 2).explain(X[:3])
    assert maps.shape == (3, *shape[1:]) and maps.min() >= 0 and maps.max() > 0


@needs_onnx
def test_an_export_knows_what_is_unfamiliar(fitted, plastica, tmp_path):
    fitted.save(tmp_path / "run")
    assert plastica("export", tmp_path / "run", "-o", tmp_path / "a.onnx").status == 0
    X = np.concatenate(
        [surfaces(4, 3)[0], np.random.default_rng(0).integers(256, size=(1, 1, 48, 160), dtype=np.uint8)]
    )
    exported = package.load(tmp_path / "a.onnx")
    assert np.allclose(exported.predict_proba(X), fitted.predict_proba(X), atol=2e-3)
    assert exported.unfamiliar(X).tolist() == fitted.unfamiliar(X).tolist() and exported.unfamiliar(X)[-1]


def test_a_pretrained_model_from_a_folder_joins_the_pyramid(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "model")
    settings = {
        "learning.steps": 4,
        "layers.0.model": str(tmp_path / "model"),
        "layers.0.size": 28,
        "layers.1.units": 32,
    }
    (X, y, _), test = surfaces(40, 0), surfaces(20, 1)[:2]
    (fitted := CompetitiveClassifier("with-pretrained", settings=settings).fit(X, y)).save(tmp_path / "run")
    assert fitted.embed(X[:1]).size == 32 + 42 * 32 and fitted.score(*test) > 0.9
    assert np.array_equal(package.load(tmp_path / "run").predict_proba(X), fitted.predict_proba(X))
    assert len(json.loads((tmp_path / "run" / folder.MANIFEST).read_text())["recipe"]["layers"][0]["revision"]) == 16
    alone = {"layers": [{"type": "pretrained", "model": str(tmp_path / "model"), "size": 28}]}
    features = CompetitiveClassifier("with-pretrained", settings=alone).fit(X, y).embed(X[:2])
    assert features.shape == (2, 32) and np.allclose(features, fitted.embed(X[:2])[:, :32], atol=1e-5)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="not those that the run was fitted with"):
        package.load(tmp_path / "run")
