"""What is saved is what was fitted, and a loaded classifier can go on learning."""

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from test_cli import QUICK
from test_estimators import BRIEF, quick

import plastica as package
from plastica import CompetitiveClassifier, InputError
from plastica.nn import CompetitiveConv, Network, Rectify, WinnerTakesAll
from plastica.runs import folder

FIXED = BRIEF | {"readout.penalty": 100, "input.mirror": "never"}


@pytest.fixture(scope="module")
def split(digits):
    return digits[0].samples, digits[0].labels, digits[1].samples, digits[1].labels


EDITS = {
    "an attribute": lambda net: setattr(net[2], "threshold", 1.5),
    "a module": lambda net: net.__setitem__(2, Rectify(power=2)),
    "the weights": lambda net: net[1].weight.mul_(torch.linspace(0.1, 5, len(net[1].weight)).view(-1, 1, 1, 1)),
    "the width": lambda net: net.append(torch.nn.AvgPool1d(2)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_network_with_a_new_readout_loads_as_it_was(edit, split, tmp_path):
    X, y, X_test, y_test = split
    EDITS[edit]((classifier := quick().fit(X[:200], y[:200])).network_)
    with pytest.raises(InputError, match="features=estimator"):
        classifier.partial_fit(X[200:210], y[200:210])
    (refitted := CompetitiveClassifier().fit(X[:200], y[:200], features=classifier)).save(tmp_path / "run")
    assert refitted.score(X_test, y_test) > 0.8
    assert np.array_equal(package.load(tmp_path / "run").predict_proba(X_test), refitted.predict_proba(X_test))


def test_an_edit_that_saving_would_lose_is_refused(split, tmp_path):
    EDITS["the weights"]((classifier := quick().fit(split[0][:100], split[1][:100])).network_)
    with pytest.raises(InputError, match="saving would not keep"):
        classifier.save(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_names_of_columns_are_kept(split, tmp_path):
    X = split[0][:50].reshape(50, -1)
    table = pandas.DataFrame(X, columns=[f"t{place}" for place in range(64)])
    CompetitiveClassifier().fit(table, split[1][:50]).save(tmp_path / "run")
    loaded = package.load(tmp_path / "run")
    assert loaded.feature_names_in_.tolist() == list(table) and loaded.n_features_in_ == 64
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(table.iloc[:, ::-1])


@pytest.mark.parametrize("samples", [200, 1300], ids=["rows", "Gram matrix"])
def test_new_classes_after_loading_are_as_if_they_had_been_there(samples, split, tmp_path):
    X, y = split[0][:samples], np.array(list("jihgfedcba"))[split[1][:samples]]
    early, options = np.isin(y, list("bdfhij")), {"recipe": "fast", "settings": FIXED | {"layers.5.units": 32}}
    CompetitiveClassifier(**options).partial_fit(X[early], y[early]).save(tmp_path / "run")
    loaded = package.load(tmp_path / "run").partial_fit(X[~early], y[~early])
    known = (
        CompetitiveClassifier(**options).partial_fit(X[early], y[early], classes=y).partial_fit(X[~early], y[~early])
    )
    assert loaded.classes_.tolist() == list("abcdefghij")
    assert np.allclose(loaded.predict_proba(split[2]), known.predict_proba(split[2]), atol=1e-3)
    loaded.save(tmp_path / "run", overwrite=True, sums=False)
    with pytest.raises(InputError, match="no sums"):
        package.load(tmp_path / "run").partial_fit(X, y)


def test_a_run_of_the_command_line_goes_on_from_its_own_data(digit_run, digits):
    X, y = np.stack([Image.fromarray(x).resize((16, 16)) for x in digits[0].samples[:, 0]])[:, None], digits[0].labels
    classifier = package.load(digit_run).partial_fit(X[y == 7][:30], ["seven"] * 30)
    assert not (digit_run / folder.SUMS).exists()
    assert classifier.score(np.concatenate([X[y == 7][30:60], X[y == 0][-30:]]), ["seven"] * 30 + ["zero"] * 30) > 0.9


def test_estimators_share_the_command_lines_validation_and_leak_removal(plastica, split, tmp_path, no_report):
    X, y, X_test, y_test = split
    np.savez(tmp_path / "data.npz", x=X[:150], y=y[:150])
    assert plastica("fit", tmp_path / "data.npz", "-o", tmp_path / "run", *QUICK).status == 0
    assert quick().fit(X[:150], y[:150], validate=True).scores_ == package.load(tmp_path / "run").scores_ != {}
    leaking = quick().fit(np.concatenate([X[:150], X_test[:9]]), [*y[:150], *y_test[:9]], test=(X_test, y_test))
    assert leaking.scores_["accuracy"] == quick().fit(X[:150], y[:150]).score(X_test, y_test)


def test_validation_leaves_the_sums_whole(split, monkeypatch):
    monkeypatch.setattr("plastica.training.validation.MAX_CROSS_VALIDATED", 100)
    X, y = split[0][:250], split[1][:250]
    fits = (CompetitiveClassifier("fast", settings=FIXED).fit(X[:200], y[:200], validate=v) for v in (False, True))
    plain, validated = (each.partial_fit(X[200:], y[200:]).predict_proba(split[2]) for each in fits)
    assert np.allclose(plain, validated, atol=1e-3)


@pytest.mark.parametrize("recipe", ["fast", "paper-mnist-backprop"])
def test_sample_weights_decide_between_two_labels_for_one_sample(recipe, split):
    settings = BRIEF if recipe == "fast" else {"layers.0.padding": 2, "layers.2.padding": 2, "readout.steps": 60}
    X, y = np.tile(split[0][:20], (2, 1, 1, 1)), np.arange(40) // 20
    for favoured in 0, 1:
        fitted = CompetitiveClassifier(recipe, settings=settings).fit(X, y, sample_weight=np.where(y == favoured, 9, 1))
        assert (fitted.predict(X) == favoured).all()


def test_autocast_changes_nothing(split):
    X, y, x = split[0][:100], split[1][:100], torch.randn(4, 1, 8, 8)
    nets = [Network(CompetitiveConv(1, 8, 3, generator=torch.Generator()), WinnerTakesAll()) for _ in range(2)]
    expected = quick().fit(X, y).predict_proba(X), nets[0].fit([x])(x)
    with torch.autocast("cpu"):
        assert np.array_equal(quick().fit(X, y).predict_proba(X), expected[0])
        assert torch.equal(nets[1].fit([x])(x), expected[1])
        nets[1][0].learn(x.bfloat16())
