"""An accuracy without test data: the readout is fitted anew without each fold, with every choice made inside it."""

import numpy as np
import torch
from torch import Tensor

from plastica.data import Dataset
from plastica.data.storage import slices
from plastica.kernels import dense
from plastica.progress import note, track, tracking
from plastica.readout import ridge
from plastica.readout.sums import Rows
from plastica.readout.tasks import answers
from plastica.training import fitting
from plastica.training.folds import NEVER, single_fold, validation_folds
from plastica.training.model import Model
from plastica.training.ridge_stage import RidgeTrainer
from plastica.training.scoring import Answers

MOST_WITHDRAWN = 6000
"""Samples whose features are held at once."""


def fold_outputs(
    trainer: RidgeTrainer, views: list[Tensor], rows: Rows, seen: np.ndarray, unseen: np.ndarray, plain: bool = False
) -> np.ndarray:
    """The outputs at the places `unseen` of a readout fitted at the places `seen`. A `plain` one has no constraint."""
    place, problem, fit = trainer.best([x[seen] for x in views], rows.take(torch.from_numpy(seen)))
    with tracking(None):
        fit = trainer.finished(problem, fit, plain)[0]
    return _outputs(trainer.model, views[place][unseen], fit)


def cross_validate(model: Model, trainer: RidgeTrainer | None, data: Dataset) -> Answers | None:
    """None, with a note, where there is no honest way. The trainer cannot be used afterwards."""
    if model.recipe.backpropagates or not (trainer or model.recipe.readout.type == "softmax"):
        note(
            "this recipe's features have seen every label, so nothing is left to validate on; "
            "give --test for an accuracy"
        )
        return None
    truth = model.encode(data)
    many, folds = single_fold(model, data), validation_folds(model, data, truth)
    scored = folds == 0 if many else folds != NEVER
    if model.task == "classification" and (alone := np.setdiff1d(truth, truth[folds != NEVER])).size:
        note(
            f"the class {', '.join(map(repr, map(str, model.classes[alone]))):.200} cannot be validated: it has only "
            "one sample or group"
        )
    if len(np.unique(truth[scored], axis=0)) < 2 or (folds == 0).all():
        note("there are too few labels or groups to validate the run; label more samples, or give --test")
        return None
    outputs = np.zeros((len(data), len(model.classes)))
    views = trainer.views(data, np.arange(len(data))) if trainer and not many else []
    rows, wanted = trainer.rows(data, truth) if trainer else None, np.unique(folds[scored])
    for fold in track(wanted, "Validating", len(wanted)):
        seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        with tracking(None):
            if trainer is None or rows is None:
                outputs[unseen] = fitting.refit(model, data.subset(seen)).probabilities(data.subset(unseen))
            elif many:
                outputs[unseen] = _without(trainer, data.subset(unseen), rows.take(torch.from_numpy(unseen)))
            else:
                outputs[unseen] = fold_outputs(trainer, views, rows, seen, unseen)
    return Answers.by_recording(data.subset(scored), truth[scored], outputs[scored])


def _without(trainer: RidgeTrainer, data: Dataset, rows: Rows) -> np.ndarray:
    """Taking a fold out of the sums spares a second pass over all the rest."""
    model = trainer.model
    for part in slices(len(data), MOST_WITHDRAWN):
        features = model.all_features(data.subset(np.arange(len(data))[part]))
        trainer.sums.withdraw(rows.take(part)._replace(x=features))
    problem = ridge.Problem(trainer.sums)
    fit = trainer.finished(problem, ridge.solve(problem, trainer.settings.penalty)[0])[0]
    batches = [features] if len(features) == len(data) else (dense(x) for _, x in model.features(data))
    return np.concatenate([_outputs(model, x, fit) for x in batches])


def _outputs(model: Model, features: Tensor, fit: ridge.Fit) -> np.ndarray:
    return answers(model.task, (features @ fit.weight + fit.bias).cpu().double()).numpy()
