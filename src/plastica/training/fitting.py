"""The one training path: features without labels, then a readout with them."""

import copy
import math
from itertools import islice

import numpy as np
import torch

from plastica.data import Dataset
from plastica.errors import InputError
from plastica.nn import CompetitiveConv
from plastica.nn.lessons import stages
from plastica.recipes.schema import Recipe, Ridge
from plastica.recipes.sizing import sized
from plastica.training.batches import mixed_batches
from plastica.training.descent import train_softmax
from plastica.training.model import Model
from plastica.training.regression import ClassWeight, RidgeTrainer


def fit(
    start: Recipe | Model,
    data: Dataset,
    test: Dataset | None = None,
    unlabelled: Dataset | None = None,
    *,
    seed: int = 0,
    device: str = "cpu",
    class_weight: ClassWeight = None,
) -> tuple[Model, RidgeTrainer | None]:
    """A trained model, from a recipe or on another model's features, and the trainer that can take more labels.

    Nothing is learned from `test`; the accuracy on it goes to the model's notes.
    """
    recipe = start if isinstance(start, Recipe) else start.recipe
    if class_weight is not None and not isinstance(recipe.readout, Ridge):
        raise InputError("class weights need a ridge readout; use the default recipe, or leave class_weight out")
    classes, sources = distinct_classes(data.required_labels(), data.source), [data, *filter(None, [unlabelled])]
    if isinstance(start, Model):
        model = _with_new_readout(start, classes, seed).to(device)
    else:
        model = untrained(start, sources, classes, seed, sum(map(len, sources))).to(device)
    for other in filter(None, [*sources, test]):
        model.inputs.check(other)
    if test:
        model.encode(test)
    model.notes = {"samples": len(data)} | ({"unlabelled": len(unlabelled)} if unlabelled else {})
    random = np.random.default_rng(seed)
    if isinstance(start, Recipe):
        learn_features(model, sources, random)
    if isinstance(recipe.readout, Ridge):
        trainer = RidgeTrainer(model, recipe.readout, class_weight)
        trainer.add(data)
        trainer.solve(unlabelled)
        if test:
            model.notes["accuracy"] = model.accuracy(test)
        return model, trainer
    # torch's dropout layers draw from the global generator alone.
    with torch.random.fork_rng(devices=[], enabled=recipe.backpropagates):
        if recipe.backpropagates:
            torch.default_generator.manual_seed(seed)
        train_softmax(model, recipe.readout, data, test, random)
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise InputError("training diverged to NaN; lower readout.rate")
    return model, None


def distinct_classes(labels: np.ndarray, source: str) -> np.ndarray:
    classes = np.unique(labels)
    if len(classes) < 2:
        raise InputError(f"{source}: it has only one class, {str(classes[0])!r}; give at least two")
    return classes


def untrained(recipe: Recipe, sources: list[Dataset], classes: np.ndarray, seed: int, samples: int | None) -> Model:
    """A model sized for `samples` samples like those of `sources`, which also set its normalisation."""
    model = Model(sized(recipe, sources[0].shape, samples), sources[0].shape, classes, seed)
    model.inputs.fit(sources)
    return model


def fit_features(recipe: Recipe, data: Dataset, classes: np.ndarray, seed: int, device: str, whole: bool) -> Model:
    """A model with no readout yet. Unless `data` is the `whole` set, it is sized for a large one."""
    if recipe.backpropagates:
        raise InputError("this recipe learns its features from labels; use a competitive one")
    model = untrained(recipe, [data], classes, seed, len(data) if whole else None).to(device)
    learn_features(model, [data], np.random.default_rng(seed))
    return model


def learn_features(model: Model, sources: list[Dataset], random: np.random.Generator) -> None:
    model.network.fit(mixed_batches(model, sources, random))


def keep_learning(model: Model, data: Dataset) -> None:
    """One pass over `data` for the last stage, if that is competitive. Earlier ones feed a frozen whitening."""
    model.inputs.check(data)
    layers = [layer for stage in stages(model.network)[-1:] for layer in stage if isinstance(layer, CompetitiveConv)]
    batches = mixed_batches(model, [data], np.random.default_rng(model.seed))
    for batch in islice(batches, math.ceil(len(data) / model.recipe.learning.batch)):
        model.network.step(model.network.statistics(batch, layers))


def _with_new_readout(donor: Model, classes: np.ndarray, seed: int) -> Model:
    model = Model(donor.recipe, donor.inputs.shape, classes, seed)
    model.inputs, model.network = copy.deepcopy(donor.inputs), copy.deepcopy(donor.network)
    return model
