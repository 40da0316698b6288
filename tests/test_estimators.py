import pickle

import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import plastica
from plastica import CompetitiveClassifier, CompetitiveFeatures, CompetitiveRegressor, InputError
from plastica.data.layouts import arrange

BRIEF = {"learning.steps": 3}


def quick(**options):
    return CompetitiveClassifier("fast", settings=BRIEF, **options)


@pytest.fixture(scope="module")
def split(digits):
    return digits[0].samples, digits[0].labels, digits[1].samples, digits[1].labels


@parametrize_with_checks([CompetitiveClassifier(), CompetitiveFeatures(), CompetitiveRegressor()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_a_saved_estimator_and_the_command_line_share_their_runs(split, tmp_path):
    X, y, X_test, y_test = split
    names = np.array(["-1", "007", "NA", "é", *"abcdef"], dtype=object)
    classifier = quick().fit(X, names[y])
    assert classifier.score(X_test, names[y_test]) > 0.97
    classifier.save(tmp_path / "run")
    loaded = plastica.load(tmp_path / "run")
    assert np.array_equal(loaded.predict_proba(X_test), classifier.predict_proba(X_test))
    assert loaded.classes_.tolist() == sorted(names)
    with pytest.raises(InputError, match="overwrite"):
        classifier.save(tmp_path / "run")
    features = CompetitiveFeatures("fast", settings=BRIEF).fit(X)
    features.save(tmp_path / "run", overwrite=True)
    assert np.array_equal(plastica.load(tmp_path / "run").transform(X_test), classifier.embed(X_test))


def test_every_kind_of_array_gives_the_same_answer(split, tmp_path):
    X, y = split[0][:200], split[1][:200] - 1
    expected = quick().fit(X, y).predict_proba(X)
    np.save(tmp_path / "X.npy", X)
    for other, labels, layout in [
        (torch.from_numpy(X), torch.from_numpy(y), None),
        (np.load(tmp_path / "X.npy", mmap_mode="r"), list(y), None),
        (X.transpose(0, 2, 3, 1).copy(), y, None),
        (X[:, 0], y, "NHW"),
    ]:
        classifier = quick(layout=layout).fit(other, labels)
        assert classifier.classes_[0] == -1
        assert np.allclose(classifier.predict_proba(other), expected, atol=1e-3)
        assert np.allclose(classifier.predict_proba(X / 255), expected, atol=1e-3)
    with pytest.raises(InputError, match="scale them"):
        classifier.predict(X.astype(float))


@pytest.mark.parametrize(
    ("shape", "reading"),
    [
        ((5, 9), (1, 9)),
        ((5, 6, 100), (6, 100)),
        ((5, 3, 32, 32), (3, 32, 32)),
        ((5, 32, 30, 3), (3, 32, 30)),
        ((5, 13, 64, 64), (13, 64, 64)),
        ((5, 1, 28, 28, 28), (1, 28, 28, 28)),
        ((5, 28, 28), None),
        ((5, 100, 3), None),
        ((5, 28, 28, 28), None),
        ((5, 64, 64, 13), None),
    ],
)
def test_a_layout_is_evident_or_asked_for(shape, reading):
    if reading:
        assert arrange(np.empty(shape), None).shape[1:] == reading
    else:
        with pytest.raises(InputError, match="layout="):
            arrange(np.empty(shape), None)


@pytest.mark.parametrize("shape", [(2, 300), (5, 21, 13), (3, 200, 150), (1, 10, 12, 9)])
def test_signals_pictures_and_volumes(shape):
    """The classes differ in smoothness."""
    X, y = np.random.default_rng(0).normal(size=(60, *shape)), np.arange(60) % 2
    X[y == 1] += np.roll(X[y == 1], 1, axis=-1) + np.roll(X[y == 1], 2, axis=-1)
    assert quick(layout={2: "NCL", 3: "NCHW", 4: "NCDHW"}[len(shape)]).fit(X[:40], y[:40]).score(X[40:], y[40:]) == 1


def test_pipelines_and_parallel_search(split):
    X, y, X_test, y_test = split
    pipeline = make_pipeline(CompetitiveFeatures("fast", settings=BRIEF), StandardScaler(), RidgeClassifier(100))
    assert pipeline.fit(X, y).score(X_test, y_test) > 0.97
    choices = [BRIEF | {"readout.penalty": np.float64(penalty)} for penalty in (1e9, 100)]
    assert GridSearchCV(quick(), {"settings": choices}, cv=2, n_jobs=2).fit(X[:300], y[:300]).best_index_ == 1


def test_partial_fit_freezes_the_features_and_the_order_of_parts_does_not_matter(split):
    X, y, X_test, y_test = split
    options = {"recipe": "fast", "settings": BRIEF | {"readout.penalty": 100}}
    one = CompetitiveClassifier(**options).partial_fit(X[:100], y[:100], classes=range(10))
    other, features, early = pickle.loads(pickle.dumps(one)), one.embed(X_test), one.score(X_test, y_test)
    one.partial_fit(X[100:], y[100:])
    for part in (slice(700, None), slice(100, 700)):
        other.partial_fit(X[part], y[part])
    assert np.array_equal(one.embed(X_test), features)
    assert np.allclose(one.predict_proba(X_test), other.predict_proba(X_test), atol=1e-3)
    assert one.score(X_test, y_test) > early


def test_partial_fit_of_features_moves_only_the_last_stage(split):
    features = CompetitiveFeatures("fast", settings=BRIEF).partial_fit(split[0][:100])
    before = {name: tensor.clone() for name, tensor in features.network_.state_dict().items()}
    after = features.partial_fit(split[0][100:200]).network_.state_dict()
    assert {name for name in before if not torch.equal(before[name], after[name])} == {"4.1.2.weight", "4.1.2.share"}


def test_balanced_weights_find_the_rare_class():
    random = np.random.default_rng(0)
    y = (np.arange(2000) % 20 == 0).astype(int)
    X = random.normal(size=(2000, 4)) + 0.8 * y[:, None]
    recalls = [
        quick(class_weight=weight).fit(X[:1000], y[:1000]).predict(X[1000::20]).mean() for weight in (None, "balanced")
    ]
    assert recalls[0] < 0.4 < 0.55 < recalls[1]


def test_unlabelled_samples_beat_the_labelled_ones_alone(split):
    X, y, X_test, y_test = split
    few = np.concatenate([np.flatnonzero(y == digit)[:3] for digit in range(10)])
    alone, helped = (
        CompetitiveClassifier().fit(X[few], y[few], unlabelled=more) for more in (None, np.delete(X, few, 0))
    )
    assert helped.score(X_test, y_test) > alone.score(X_test, y_test) + 0.01


def test_class_weights_count_when_features_outnumber_samples():
    random, y = np.random.default_rng(0), np.arange(1200) % 10 == 0
    X = random.normal(size=(1200, 1, 30, 30)) + 0.1 * y[:, None, None, None] * random.normal(size=(30, 30))
    fitted = CompetitiveClassifier("fast", settings={"layers": []}, class_weight="balanced").fit(X[:200], y[:200])
    right = fitted.predict(X[200:]) == y[200:]
    assert min(right[y[200:]].mean(), right[~y[200:]].mean()) > 0.65
