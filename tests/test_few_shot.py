"""New classes on features that were learned without them."""

import numpy as np
import pytest

from plastica import CompetitiveClassifier, CompetitiveFeatures, CompetitiveRegressor, InputError


@pytest.fixture(scope="module")
def features(digits):
    return CompetitiveFeatures("fast").fit(digits[0].samples[digits[0].labels < 5])


@pytest.mark.parametrize(("shots", "floor"), [(1, 0.55), (5, 0.8)])
def test_new_classes_from_a_few_examples(digits, features, shots, floor):
    (training, test), before = digits, features.transform(digits[1].samples[:2])
    rows, new = np.concatenate([np.flatnonzero(training.labels == n)[:shots] for n in range(5, 10)]), test.labels >= 5
    classifier = CompetitiveClassifier().fit(training.samples[rows], training.labels[rows], features=features)
    assert classifier.score(test.samples[new], test.labels[new]) > floor
    assert np.array_equal(classifier.embed(test.samples[:2]), before)


def test_features_come_from_a_run_folder_too(digits, features, tmp_path):
    X, y = digits[0].samples[:50], digits[0].labels[:50]
    features.save(tmp_path / "run")
    numbers = [CompetitiveRegressor().fit(X, y, features=each).predict(X) for each in (features, tmp_path / "run")]
    assert np.allclose(*numbers, atol=1e-3)
    with pytest.raises(InputError, match="features are kept"):
        CompetitiveClassifier(settings={"layers.1.units": 8}).fit(X, y, features=features)


def test_samples_of_the_old_classes_show_what_to_ignore(digits, features):
    (training, test), scores = digits, {False: [], True: []}
    old, new = training.samples[training.labels < 5][:400], test.subset(test.labels >= 5)
    for episode in range(6):
        rows = [np.flatnonzero(training.labels == n)[episode] for n in range(5, 10)]
        for other, own in scores.items():
            classifier = CompetitiveClassifier(settings={"readout.other_classes": other})
            classifier.fit(training.samples[rows], training.labels[rows], old, features=features)
            own.append(classifier.score(new.samples, new.labels))
    assert np.mean(scores[True]) > np.mean(scores[False]) + 0.02
