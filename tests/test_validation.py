"""Figures that can be skip_finite_checks."""

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from support import fit
from test_ridge import naive, problem
from test_training import SMALL
from torch.testing import assert_close

from plastica.data import Dataset
from plastica.evaluation.folds import group_keys
from plastica.evaluation.predictions import Predictions
from plastica.readouts.base import Rows
from plastica.readouts.ridge import Ridge, solver
from plastica.recipes import catalogue
from plastica.tasks import Classification
from plastica.training import validation

NARROW = ["learning.steps=3", "layers.5.units=32"]


def validated(data, name="fast", changes=NARROW):
    fitted = fit(catalogue.load(name, changes), data, validate=True)
    return fitted.predictions, fitted.model


@pytest.mark.parametrize(("samples", "features"), [(30, 70), (120, 40)], ids=["few samples", "many samples"])
def test_a_group_is_left_out_whole(samples, features):
    (x, labels), groups = problem(samples, features), np.random.default_rng(0).permutation(samples) // 4
    weights, total = torch.tensor([0.5, 1, 4])[labels], Ridge(penalty=5).create(features, 3)
    total.accumulate(Rows(x.clone(), labels, weights, torch.from_numpy(group_keys(groups, 0))))
    shares = weights.double() / weights.sum()
    scale = solver.inverse_deviation(shares @ (x - shares @ x.double()).square())
    others = [torch.tensor(groups != group) for group in np.unique(groups)]
    expected = torch.cat([naive(x[kept], labels[kept], weights[kept], scale, 5)(x[~kept]) for kept in others])
    assert_close(total.solve().held_out.x.sort(0).values, expected.sort(0).values, atol=1e-3, rtol=0)


@pytest.mark.parametrize("most", [3000, 100], ids=["five folds", "one fold"])
@pytest.mark.parametrize("exact", [False, True], ids=["groups", "duplicates"])
def test_look_alikes_with_random_labels_score_no_better_than_chance(most, exact, monkeypatch):
    monkeypatch.setattr("plastica.training.validation.MAX_CROSS_VALIDATED", most)
    random, groups = np.random.default_rng(0), np.arange(480) // 3
    x = random.normal(size=(160, 1, 8, 8))[groups] + (0 if exact else random.normal(0, 0.01, (480, 1, 8, 8)))
    data = Dataset(x, groups % 2, groups=None if exact else groups)
    answers, model = validated(data)
    assert most == 3000 or set(np.bincount(groups[np.array(answers.data.names, int)])) <= {0, 3}
    # Only the groups are independent, so chance varies as for a third of the samples.
    three_deviations = 3 * 0.5 / (len(answers.targets) / 3) ** 0.5
    assert answers.scores["accuracy"] < 0.5 + three_deviations and answers.outputs.max(1).mean() < 0.7
    assert len(answers.targets) == (480 if most == 3000 else 96) and model.accuracy(data) > 0.6
    assert exact or validated(Dataset(x, groups % 2))[0].scores["accuracy"] > 0.9


@pytest.mark.parametrize("samples", [150, 1300], ids=["rows", "Gram matrix"])
def test_one_fold_is_scored_as_by_a_readout_that_never_saw_it(samples, digits, monkeypatch):
    monkeypatch.setattr("plastica.training.validation.MAX_CROSS_VALIDATED", 100)
    data = digits[0].subset(np.arange(samples))
    answers, model = validated(data, changes=[*NARROW, "input.mirror=never"])
    held = np.isin(np.arange(samples), np.array(answers.data.names, int))
    (other := fit(model, data.subset(~held)).model).familiarity = None
    assert np.allclose(other.outputs(answers.data), answers.outputs, atol=2e-3)


def test_a_folds_own_labels_do_not_reach_its_answers(digits):
    data = digits[0].subset(np.arange(100))
    trainer = fit(catalogue.load("fast", NARROW), data).context.trainer
    views, rows, (seen, unseen) = (
        trainer.views(data, np.arange(100)),
        trainer.rows(data),
        np.split(np.arange(100), [80]),
    )
    first = validation.fold_outputs(trainer, views, rows, seen, unseen)
    rows.targets[unseen] = 0
    assert len(views) == 2 and np.array_equal(validation.fold_outputs(trainer, views, rows, seen, unseen), first)


def test_a_softmax_readout_is_validated_too(digits):
    changes = [*SMALL, "learning.steps=100", "readout.steps=150"]
    assert 0.5 < validated(digits[0].subset(np.arange(200)), "paper-mnist-tuned", changes)[0].scores["accuracy"] < 0.95


def test_a_class_of_one_is_trained_but_not_scored(digits, caplog):
    rows = np.concatenate(
        [np.flatnonzero(digits[0].labels == digit)[:count] for digit, count in ((0, 8), (1, 8), (2, 1))]
    )
    answers, model = validated(digits[0].subset(rows))
    assert len(model.classes) == 3 and len(answers.targets) == 16 and "'2' cannot be validated" in caplog.text
    assert validated(digits[0].subset(rows[[0, 8]]))[0] is None


def test_scores_agree_with_scikit_learn_and_the_interval_covers():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        truth = (np.arange(200) < 20).astype(int)
        outputs = (truth + random.normal(size=200)).round(1)[:, None] * [-1, 1] + [0.95, 0]
        scores = Predictions(Classification(np.arange(2)), Dataset(np.arange(200.0)[:, None]), truth, outputs).scores
        covered.append(scores["interval"][0] < 0.6910 < scores["interval"][1])
    assert scores["auc"] == pytest.approx(roc_auc_score(truth, outputs[:, 1]))
    assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, outputs.argmax(1)))
    assert scores["majority_accuracy"] == 0.9 and 0.91 < np.mean(covered) < 0.99
