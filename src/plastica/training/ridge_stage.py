"""The supervised stage of the ridge recipes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica import ranks
from plastica.constraints.layers import constrained_weights
from plastica.data import Dataset
from plastica.errors import InputError
from plastica.kernels import dense
from plastica.progress import tracking
from plastica.readout import few_shot, ridge
from plastica.readout.constrained import obedient
from plastica.readout.places import classes_of, places_among_equals
from plastica.readout.ridge import Fit
from plastica.readout.self_training import most_unlabelled, self_train
from plastica.readout.sums import DUAL_SHARE, RidgeSums, Rows, lots_for
from plastica.readout.tasks import calibrated
from plastica.recipes.schema import Ridge
from plastica.training.checkpoints import Checkpoints
from plastica.training.folds import single_fold, spared, validation_folds
from plastica.training.model import Model

type ClassWeight = Mapping[Any, float] | str | None
MIRROR_TRIAL_SAMPLES = 1000
FEWEST_LABELS, POOL_PER_CLASS = 5, 24
"""For self-training. A smaller pool gives it too few directions to tell the classes apart."""
FEWEST_TO_OVERRULE = 100
"""With fewer labels, features from another run keep its choice of mirror images."""


class _Apart:
    """The checkpoint's view of sums to which each process adds its own rows. It holds those of all, so that any number
    of processes can go on from it."""

    def __init__(self, sums: RidgeSums) -> None:
        self.sums = sums

    def state_dict(self) -> dict[str, Any]:
        self.sums.pool()
        self.sums.unpool()
        return self.sums.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums.load_state_dict(state)
        self.sums.unpool()


class RidgeTrainer:
    """Takes labelled data in any number of parts, and solves for the model's readout when asked.

    The first part decides whether mirror images help, and sets the class weights or the numbers' scale.
    """

    def __init__(self, model: Model, settings: Ridge, class_weight: ClassWeight = None) -> None:
        self.model, self.settings = model, settings
        self.class_weight = settings.class_weight if class_weight is None else class_weight
        self.sums = RidgeSums(model.width, len(model.classes), model.seed, settings.variance_floor)
        self.centre, self.spread = np.zeros(1), np.ones(1)
        self.begun = self.solved = False
        self.last_spared = np.inf
        """The features have seen the labels of rows with larger lots, which therefore cannot calibrate."""

    def begin(self, data: Dataset, fresh: bool = True) -> None:
        """Make the choices that the first part decides, unless a checkpoint holds them and the fit is not `fresh`."""
        model, labels, self.begun = self.model, self.model.encode(data), True
        self.set_scales(labels)
        if self.tries_mirror and fresh and not (model.inherited and len(data) < FEWEST_TO_OVERRULE):
            trial = trial_rows(labels, np.random.default_rng(model.seed))
            rows = self.rows(data, labels).take(torch.from_numpy(trial))
            model.mirrored = bool(self.best(self.views(data, trial), rows)[0])

    def add(self, data: Dataset, checkpoints: Checkpoints | None = None, validated: bool = False) -> None:
        """If the readout is to be `validated`, the fold for that is added so that it can be withdrawn."""
        model, checkpoints = self.model, checkpoints or Checkpoints()
        model.inputs.check(data)
        if not self.begun:
            self.begin(data, checkpoints.fresh)
        rows = self.rows(data, labels := model.encode(data), self.sums.count)
        if model.recipe.tuning and not self.sums.count:
            self.last_spared = float(rows.lots[torch.from_numpy(spared(data, model.seed))].max())
        if validated and single_fold(model, data):
            self.sums.withdrawable = rows.lots[torch.from_numpy(validation_folds(model, data, labels) == 0)]
        self.sums.expected = self.sums.count + int(rows.weights.count_nonzero())
        # With few samples the rows themselves are kept, and then every process needs them all.
        apart = ranks.size() > 1 and len(data) > max(DUAL_SHARE * model.width, model.batch)
        state = _Apart(self.sums) if apart else self.sums
        for start in checkpoints.steps(len(data), "Computing features", state, stride=model.batch):
            places = np.arange(start, min(start + model.batch, len(data)))
            if len(places := places[ranks.share(len(places))] if apart else places):
                with ranks.alone(apart):
                    x = dense(model.shared(model.features_of, data, places))
                self.sums.add(x, *rows.take(slice(places[0], places[-1] + 1))[1:])
        if apart:
            self.sums.pool()
        self.solved = False

    def set_scales(self, labels: np.ndarray) -> None:
        """`labels` are as `Model.encode` gives them, here and in `rows`."""
        model = self.model
        if model.task == "classification":
            self.weights = _class_weights(self.class_weight, model.classes, labels)
        elif model.task == "regression":
            self.centre, self.spread = labels.mean(0), np.where(labels.std(0) > 0, labels.std(0), 1)

    @property
    def tries_mirror(self) -> bool:
        return self.model.recipe.input.mirror == "validate" and len(self.model.inputs.shape) > 2

    def rows(self, data: Dataset, labels: np.ndarray, earlier: int = 0) -> Rows:
        """All but the features, for data that follows `earlier` samples."""
        weights = self.weights[labels] if labels.ndim == 1 else np.ones(len(data))
        wanted = torch.from_numpy(
            labels if labels.ndim == 1 else ((labels - self.centre) / self.spread).astype(np.float32)
        )
        lots = lots_for(data.clusters, self.model.seed + earlier)
        return Rows(
            *(
                column.to(self.model.device)
                for column in (torch.empty(len(data), 0), wanted, torch.from_numpy(weights).float(), lots)
            )
        )

    def views(self, data: Dataset, places: np.ndarray) -> list[Tensor]:
        """Those samples' features, in each form that the fit chooses from."""
        model, mirror = self.model, self.tries_mirror or self.model.mirrored
        compute = partial(model.views_of, mirror=mirror)
        batches = [model.shared(compute, data, places[part]) for part in model.batches(len(places))]
        views = [torch.cat(list(map(dense, view))) for view in zip(*batches, strict=True)]
        return views if self.tries_mirror else views[-1:]

    def best(self, views: list[Tensor], rows: Rows) -> tuple[int, ridge.Problem, Fit]:
        """The view with the lowest leave-one-out error, with its fit. It takes the views over."""
        trials = []
        for place, x in enumerate(views):
            sums = RidgeSums(x.shape[1], len(self.model.classes), self.model.seed, self.settings.variance_floor)
            sums.add(x, *rows[1:])
            with tracking(None):
                trials.append((place, problem := ridge.Problem(sums), ridge.solve(problem, self.settings.penalty)[0]))
        return min(trials, key=lambda trial: trial[2].squared_error)

    def solve(self, unlabelled: Dataset | None = None) -> None:
        model, problem = self.model, ridge.Problem(self.sums)
        if metric := self._metric(unlabelled):
            known = Rows.joined(self.sums.pending)
            fit, curve = metric.solve(known, self.sums.origin, len(model.classes), self.settings.penalty)
        else:
            fit, curve = ridge.solve(problem, self.settings.penalty)
        model.notes |= {"mirrored": model.mirrored, "penalty": fit.penalty, "curve": curve}
        if unlabelled and not self.settings.other_classes and self._worth_self_training(unlabelled):
            size = min(len(unlabelled), self.settings.self_training, most_unlabelled(len(model.classes)))
            rows = np.random.default_rng(model.seed).choice(len(unlabelled), size, replace=False)
            pool = (dense(features) for _, features in model.features(unlabelled, "Self-training", rows))
            fit, model.notes["self_training_rounds"] = self_train(self.sums, fit, pool, size)
        fit, allowed, gain = self.finished(problem, fit)
        if allowed is None:
            model.readout.weight.copy_(fit.weight)
        else:
            model.readout.weight = allowed
            model.readout.gain.fill_(gain)
        model.readout.bias.copy_(fit.bias)
        self.solved = True

    def finished(self, problem: ridge.Problem, fit: Fit, plain: bool = False) -> tuple[Fit, Tensor | None, float]:
        """Constrained and calibrated. Under a constraint, also the weights that obey it and their gain."""
        allowed, gain = None, 1.0
        if not plain and (constrained := constrained_weights(self.model.readout).get("weight")):
            fit, allowed, gain = obedient(problem, fit, constrained.requested)
        if self.last_spared < np.inf and (fair := problem.lots <= self.last_spared).any():
            fit = replace(fit, held_out=fit.held_out[fair], labels=fit.labels[fair], weights=fit.weights[fair])
        fit, factor = calibrated(self.model.task, fit)
        spread, centre = map(fit.bias.new_tensor, (self.spread, self.centre))
        return replace(fit, weight=fit.weight * spread, bias=fit.bias * spread + centre), allowed, factor * gain

    def _metric(self, unlabelled: Dataset | None) -> few_shot.Metric | None:
        model = self.model
        if not (self.settings.other_classes and unlabelled) or self.sums.gram:
            return None
        rows = np.sort(np.random.default_rng(model.seed).permutation(len(unlabelled))[: few_shot.MOST_SAMPLES])
        return few_shot.Metric(model.all_features(unlabelled.subset(rows)), self.settings.variance_floor)

    def _worth_self_training(self, unlabelled: Dataset) -> bool:
        """Only where labels are few: beside the features, and beside the unlabelled samples."""
        pool = min(len(unlabelled), self.settings.self_training)
        if self.sums.gram or self.model.task != "classification" or self.model.recipe.tuning:
            return False
        return (
            len(torch.cat([rows.lots for rows in self.sums.pending]).unique()) >= FEWEST_LABELS
            and max(2 * self.sums.count, POOL_PER_CLASS * len(self.model.classes)) <= pool
        )


def trial_rows(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A trial's rows: as many from each class, and at least ten, so that leave-one-out has something to go on."""
    places = places_among_equals(labels := classes_of(labels), random.permutation(len(labels)))
    chosen = np.flatnonzero(places < max(10, MIRROR_TRIAL_SAMPLES // len(np.unique(labels))))
    return np.sort(chosen[labels[chosen].argsort(kind="stable")[: 3 * MIRROR_TRIAL_SAMPLES]])


def _class_weights(class_weight: ClassWeight, classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if class_weight == "equal":
        return np.ones(len(classes))
    if class_weight == "balanced":
        return len(labels) / len(classes) / np.bincount(labels, minlength=len(classes)).clip(1)
    if not isinstance(class_weight, Mapping) or not all(0 <= weight < np.inf for weight in class_weight.values()):
        raise InputError(
            f"class_weight={class_weight!r} is not valid; give 'balanced', or a weight of 0 or more by class"
        )
    if unknown := set(class_weight) - set(classes.tolist()):
        raise InputError(f"class_weight names {unknown.pop()!r}, which is no class; use the labels as they are in y")
    return np.array([class_weight.get(name, 1) for name in classes.tolist()], float)
