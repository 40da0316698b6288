"""The supervised stage of the ridge recipes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from plastica.constraints.layers import keepers
from plastica.data import Dataset
from plastica.errors import InputError
from plastica.kernels import backend, dense
from plastica.progress import tracking
from plastica.readout import ridge
from plastica.readout.calibration import sharpness
from plastica.readout.constrained import obedient
from plastica.readout.self_training import most_unlabelled, self_train
from plastica.readout.sums import RidgeSums
from plastica.recipes.schema import Ridge
from plastica.training.checkpoints import Checkpoints
from plastica.training.model import Model

ClassWeight = Mapping[Any, float] | str | None
MIRROR_TRIAL_SAMPLES = 1000
FEWEST_LABELS = 5


class RidgeTrainer:
    """Takes labelled data in any number of parts, and solves for the model's readout when asked.

    The first part decides whether mirror images help, and sets the class weights.
    """

    def __init__(self, model: Model, settings: Ridge, class_weight: ClassWeight = None) -> None:
        self.model, self.settings = model, settings
        self.class_weight = settings.class_weight if class_weight is None else class_weight
        self.sums = RidgeSums(model.width, len(model.classes), model.seed)
        self.solved = False

    def add(self, data: Dataset, checkpoints: Checkpoints | None = None) -> None:
        model, labels, checkpoints = self.model, self.model.encode(data), checkpoints or Checkpoints()
        model.inputs.check(data)
        if not self.sums.count:
            self.weights = torch.tensor(
                _class_weights(self.class_weight, model.classes, labels), dtype=torch.float32, device=model.device
            )
            if model.recipe.input.mirror == "validate" and checkpoints.fresh:
                model.mirrored = self._mirror_helps(data, labels)
        targets, parts = torch.from_numpy(labels).to(model.device), model.batches(len(data))
        for step in checkpoints.steps(len(parts), "Computing features", self.sums):
            own = targets[parts[step]]
            self.sums.add(dense(model.features_of(data.samples[parts[step]])), own, self.weights[own])
        self.solved = False

    def solve(self, unlabelled: Dataset | None = None) -> None:
        model, problem = self.model, ridge.Problem(self.sums)
        fit, curve = ridge.solve(problem, self.settings.penalty)
        model.notes |= {"mirrored": model.mirrored, "penalty": fit.penalty, "curve": curve}
        if unlabelled and self._worth_self_training(unlabelled):
            size = min(len(unlabelled), self.settings.self_training, most_unlabelled(len(model.classes)))
            rows = np.random.default_rng(model.seed).choice(len(unlabelled), size, replace=False)
            pool = (dense(features) for _, features in model.features(unlabelled, "Self-training", rows))
            fit, model.notes["self_training_rounds"] = self_train(self.sums, fit, pool, size)
        if keeper := keepers(model.readout).get("weight"):
            fit, model.readout.weight, gain = obedient(problem, fit, keeper.asked)
        factor = sharpness(fit.held_out, fit.labels, fit.weights)
        if keeper:
            model.readout.gain.fill_(factor * gain)
        else:
            model.readout.weight.copy_(factor * fit.weight)
        model.readout.bias.copy_(factor * fit.bias)
        self.solved = True

    def _worth_self_training(self, unlabelled: Dataset) -> bool:
        """Only where labels are few: beside the features, and beside the unlabelled samples."""
        pool = min(len(unlabelled), self.settings.self_training)
        return not self.sums.gram and FEWEST_LABELS <= self.sums.count <= pool / 2

    def _mirror_helps(self, data: Dataset, labels: np.ndarray) -> bool:
        """Whether averaging each sample's features with its mirror image's lowers the leave-one-out error."""
        if len(data.shape) < 3:
            return False
        model, rows = self.model, _trial_rows(labels, np.random.default_rng(self.model.seed))
        trials = [RidgeSums(model.width, len(model.classes), model.seed) for _ in range(2)]
        for part in model.batches(len(rows)):
            samples, own = data.samples[rows[part]], torch.from_numpy(labels[rows[part]]).to(model.device)
            plain, mirror = (dense(model.network._features(model.inputs(x))) for x in (samples, samples[..., ::-1]))
            trials[1].add(backend(plain).average(plain, mirror), own, self.weights[own])
            trials[0].add(plain, own, self.weights[own])
        with tracking(None):
            errors = [ridge.solve(sums)[0].squared_error for sums in trials]
        return errors[1] < errors[0]


def _trial_rows(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A trial's rows: as many from each class, and at least ten, so that leave-one-out has something to go on."""
    order = random.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    chosen = order[rank < max(10, MIRROR_TRIAL_SAMPLES // len(np.unique(labels)))]
    return np.sort(chosen[: 3 * MIRROR_TRIAL_SAMPLES])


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
    return np.array([class_weight.get(name, 1) for name in classes.tolist()])
