"""An accuracy without test data: the readout is fitted anew without each fold, with every choice made inside it."""

import numpy as np
import torch
from torch import Tensor

from plastica.data import Dataset
from plastica.data.storage import slices
from plastica.evaluation.folds import FOLDS, NEVER, assign_folds, tuning_holdout
from plastica.evaluation.predictions import Predictions
from plastica.kernels import dense
from plastica.model import Model
from plastica.progress import note, track, tracking
from plastica.readouts.base import LinearFit, Rows
from plastica.training.context import Context
from plastica.training.readout import ReadoutTrainer
from plastica.training.stages import compile_stages, run_stages

MAX_CROSS_VALIDATED = 3000
"""With more labels than this, one fold of up to about this many is enough."""
MAX_WITHDRAWN = 6000
"""Samples whose features are held at once."""


def validation_folds(model: Model, data: Dataset) -> np.ndarray:
    """Return each sample's fold, or `NEVER`. With many labels, or after tuning, there is only the fold 0."""
    folds = assign_folds(
        model.targets(data), data.clusters, model.seed, max(FOLDS, round(len(data) / MAX_CROSS_VALIDATED))
    )
    if (
        model.task.name == "classification"
        and (alone := np.setdiff1d(model.targets(data), model.targets(data)[folds != NEVER])).size
    ):
        names = ", ".join(map(repr, map(str, model.classes[alone])))
        note(f"the class {names:.200} cannot be validated: it has only one sample or group")
    if model.recipe.tuning:
        return np.where((folds != NEVER) & tuning_holdout(data.clusters, model.seed), 0, NEVER)
    return folds if len(data) <= MAX_CROSS_VALIDATED else np.where(folds == 0, 0, NEVER)


def cross_validate(model: Model, context: Context, folds: np.ndarray) -> Predictions | None:
    """Return the predictions for the samples in `folds`. A single fold is left withdrawn from the context's trainer."""
    data, trainer, scored = context.data, context.trainer, folds != NEVER
    if len(np.unique(model.targets(data)[scored], axis=0)) < 2 or (folds == 0).all():
        note("there are too few labels or groups to validate the run; label more samples, or give --test")
        context.validated_fold = None
        return None
    outputs, numbers = np.zeros((len(data), len(model.classes))), np.unique(folds[scored])
    views = trainer.views(data) if trainer and len(numbers) > 1 else []
    for fold in track(numbers, "Validating", len(numbers)):
        seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        with tracking(None):
            if trainer is None:
                outputs[unseen] = _refit(model, data.subset(seen), context).outputs(data.subset(unseen))
            elif views:
                outputs[unseen] = fold_outputs(trainer, views, trainer.rows(data), seen, unseen, trainer.constraint)
            else:
                outputs[unseen] = _withdrawn(
                    trainer, data.subset(unseen), trainer.rows(data).take(torch.from_numpy(unseen))
                )
    return Predictions.of(model.task, data.subset(scored), outputs[scored])


def fold_outputs(
    trainer: ReadoutTrainer,
    views: list[Tensor],
    rows: Rows,
    seen: np.ndarray,
    unseen: np.ndarray,
    constraint: object = None,
) -> np.ndarray:
    """Return the outputs at the places `unseen` of a readout that is fitted at the places `seen`."""
    place, fit = trainer.best([x[seen] for x in views], rows.take(torch.from_numpy(seen)), constraint)
    return _outputs(trainer.model, views[place][unseen], trainer.calibrated(fit))


def _refit(model: Model, data: Dataset, context: Context) -> Model:
    """Return the same features with another readout, fitted to `data`."""
    other = model.with_same_features(model.recipe.model_copy(update={"tuning": None}), model.task, model.seed)
    run_stages(
        compile_stages(other.recipe, features=False),
        other.to(model.device),
        Context(data, class_weight=context.class_weight),
    )
    return other


def _withdrawn(trainer: ReadoutTrainer, data: Dataset, rows: Rows) -> np.ndarray:
    """Return the outputs for a fold after taking it out of the readout, which spares a pass over all the rest."""
    model = trainer.model
    for part in slices(len(data), MAX_WITHDRAWN):
        features = model.features(data.subset(np.arange(len(data))[part]))
        trainer.readout.withdraw(rows.take(part)._replace(x=features))
    fit = trainer.calibrated(trainer.readout.solve(None, trainer.constraint))
    batches = [features] if len(features) == len(data) else (dense(x) for _, x in model.feature_batches(data))
    return np.concatenate([_outputs(model, x, fit) for x in batches])


def _outputs(model: Model, features: Tensor, fit: LinearFit) -> np.ndarray:
    return model.task.activation(fit.scores(features).cpu().double()).numpy()
