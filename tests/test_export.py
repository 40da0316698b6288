import json
import sys

import numpy as np
import pytest
from support import fit, needs_onnx
from test_cli import assert_refused

import plastica as library
from plastica import export
from plastica.constraints import check
from plastica.data import Dataset
from plastica.recipes import catalogue
from plastica.runs import folder as runs

BINARY = ["constraint=binary", "readout.constraint=binary"]
PAPER = ["layers.1.size=3", "layers.2.units=16", "layers.3.size=2", "learning.steps=20", "readout.steps=30"]
WINNERS = ["layers.1.size=2", "layers.1.stride=1", "layers.0.units=16", "learning.steps=100", "readout.steps=300"]
BRIEF = ["readout.epochs=1", "readout.least_steps=5"]
KINDS = {
    "graded": ("fast", [*BINARY, "input.mirror=always"]),
    "winners": (
        "paper-mnist-tuned",
        [*PAPER, "constraint=positive + levels(4)", "layers.0.winners=2", "input.crop=14"],
    ),
    "cnn": ("small-cnn", [*BRIEF, *BINARY]),
    "ensemble": (
        "ensemble-cifar10",
        [*BRIEF, 'members=[["constraint=ternary"], []]', *(f"layers.{i}.layers=1" for i in (1, 3, 5))],
    ),
}


@pytest.fixture(scope="module")
def pictures(digits):
    return Dataset(digits[0].samples[:120].repeat(2, 2).repeat(2, 3), digits[0].labels[:120])


@pytest.fixture(scope="module", params=KINDS)
def model(request, pictures):
    return fit(catalogue.load(*KINDS[request.param]), pictures).model


def test_a_packed_file_answers_as_the_run_does(model, pictures, tmp_path):
    expected = model.outputs(pictures)
    export.write(model, tmp_path / "a.safetensors")
    reloaded = export.read(tmp_path / "a.safetensors")
    assert np.array_equal(reloaded.outputs(pictures), expected) and check(reloaded)


@needs_onnx
def test_an_onnx_file_answers_as_the_run_does(model, pictures, tmp_path):
    import onnx
    import onnxruntime

    expected, coded = model.outputs(pictures), export.contents(model)["coded_weights"]
    export.write(model, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert np.isclose(session.run(None, {"samples": pictures.samples})[0], expected, atol=2e-3).all()
    graph = onnx.load(tmp_path / "a.onnx")
    onnx.checker.check_model(graph)
    assert (
        sum(np.prod(each.dims) for each in graph.graph.initializer if each.data_type == onnx.TensorProto.INT8)
        == coded
        > 0
    )
    assert b"site-packages" not in (content := graph.SerializeToString()) and b"src/plastica" not in content


@needs_onnx
@pytest.mark.parametrize("shape", [(2, 40), (1, 6, 6, 6)])
def test_features_of_signals_and_volumes(shape, tmp_path):
    x = np.random.default_rng(0).normal(size=(20, *shape))
    (features := library.CompetitiveFeatures("fast").fit(x)).save(tmp_path / "run")
    export.write(runs.read(tmp_path / "run"), tmp_path / "a.onnx")
    exported, nudged = library.load(tmp_path / "a.onnx"), x + np.random.default_rng(1).normal(0, 1e-3, x.shape)
    # Rounding decides a near tie between units. A nudge dissolves the tie, but would not cure a fault.
    agree = [np.isclose(exported.transform(each), features.transform(each), atol=1e-3).all(1) for each in (x, nudged)]
    assert np.logical_or(*agree).all()
    with pytest.raises(library.InputError, match="no layers"):
        library.CompetitiveClassifier().fit(x, np.arange(20) % 2, features=library.load(tmp_path / "a.onnx"))


def test_the_command_scores_the_reloaded_file(plastica, digit_folders, tmp_path, monkeypatch, no_report):
    test, run, file = digit_folders / "test", tmp_path / "run", tmp_path / "net.safetensors"
    settings = [f"--set={setting}" for setting in BINARY]
    fitted = json.loads(
        plastica("fit", digit_folders / "train", "--test", test, "-o", run, "--recipe=fast", "--json", *settings).out
    )
    facts = json.loads(plastica("export", run, "-o", file, "--test", test, "--json").out)
    assert facts["accuracy"] == fitted["accuracy"] > 0.85 and facts["agreement"] == 1
    assert facts["bytes"] < facts["coded_weights"] / 8 + 4 * facts["float_values"] + 8000
    assert plastica("predict", file, test).out == plastica("predict", run, test).out
    assert_refused(plastica("export", run, "-o", run / "weights.safetensors"), "own weights")
    assert_refused(plastica("export", run, "-o", tmp_path / "net.pt"), ".onnx")
    unpack = export.load_packed
    monkeypatch.setattr(
        export, "load_packed", lambda path: (state := unpack(path)) | {"readout.gain": -state["readout.gain"]}
    )
    assert json.loads(plastica("export", run, "-o", file, "--test", test, "--json").out)["accuracy"] < 0.5


@pytest.mark.parametrize("name", ["net.safetensors", pytest.param("net.onnx", marks=needs_onnx)])
def test_half_a_file_is_refused(plastica, digit_folders, tmp_path, name):
    (tmp_path / name).write_bytes(b"half a file")
    assert_refused(plastica("predict", tmp_path / name, digit_folders / "test"), "damaged")


def test_without_onnxruntime_the_error_says_what_to_install(plastica, digit_run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "plastica.export.onnx_file", raising=False)
    monkeypatch.delattr(export, "onnx_file", raising=False)
    remedy = "under Python 3.14" if sys.version_info >= (3, 15) else "install the onnx extra"
    assert_refused(plastica("export", digit_run, "-o", tmp_path / "net.onnx"), remedy)
