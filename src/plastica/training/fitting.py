"""The one training path: features without labels, then a readout with them."""

import copy
import hashlib
import math
from itertools import islice
from typing import Any

import numpy as np

from plastica.data import Dataset
from plastica.errors import InputError
from plastica.nn import CompetitiveConv, Whitening
from plastica.nn.lessons import stages
from plastica.recipes.schema import Recipe, Ridge, Softmax
from plastica.recipes.sizing import sized
from plastica.training.backprop import backpropagate
from plastica.training.batches import Shuffled, mixed_batch
from plastica.training.checkpoints import Checkpoints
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
    checkpoints: Checkpoints | None = None,
) -> tuple[Model, RidgeTrainer | None]:
    """A trained model, from a recipe or on another model's features, and the trainer that can take more labels.

    Nothing is learned from `test`; the accuracy on it goes to the model's notes.
    """
    recipe, checkpoints = start if isinstance(start, Recipe) else start.recipe, checkpoints or Checkpoints()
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
    checkpoints.follow(model)
    trainer = None
    for place, part in enumerate(model.members() if recipe.members else [model], 1):
        random, readout = np.random.default_rng(part.seed), part.recipe.readout
        if isinstance(start, Recipe):
            learn_features(part, sources, random, checkpoints)
        if isinstance(readout, Ridge):
            trainer = RidgeTrainer(model, readout, class_weight)
            trainer.add(data, checkpoints)
            trainer.solve(unlabelled)
        elif isinstance(readout, Softmax):
            train_softmax(model, readout, data, test, random, checkpoints)
        else:
            description = f"Member {place} of {len(recipe.members)}" if recipe.members else "Backpropagating"
            backpropagate(part, readout, data, test, random, checkpoints, description)
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise InputError("training diverged to NaN; lower readout.rate")
    if test and "accuracy" not in model.notes:
        for part in [model, *(model.members() if recipe.members else ())]:
            part.notes["accuracy"] = part.accuracy(test)
    return model, trainer


def plan(
    start: Recipe | Model, data: Dataset, test: Dataset | None, unlabelled: Dataset | None, seed: int
) -> dict[str, Any]:
    """All that decides a fit's result, as JSON."""
    described: dict[str, Any] = {
        "recipe": (start if isinstance(start, Recipe) else start.recipe).model_dump(),
        "seed": seed,
    }
    if isinstance(start, Model):
        weights = b"".join(tensor.numpy(force=True).tobytes() for tensor in start.network.state_dict().values())
        described["from"] = hashlib.sha256(weights).hexdigest()[:16]
    sources = {"data": data, "unlabelled": unlabelled, "test": test}
    return described | {role: source.fingerprint() for role, source in sources.items() if source}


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
    learn_features(model, [data], np.random.default_rng(seed), Checkpoints())
    return model


def learn_features(model: Model, sources: list[Dataset], random: np.random.Generator, checkpoints: Checkpoints) -> None:
    """A network with whitening goes through its stages in moments, so that counts as one step."""
    network, batches = model.network, Shuffled(sum(map(len, sources)), model.recipe.learning.batch, random)
    inputs = (mixed_batch(model, sources, rows, random) for rows in batches)
    if any(isinstance(module, Whitening) for module in network.modules()):
        for _ in checkpoints.steps(1, None, batches):
            network.fit(inputs)
    else:
        for _ in checkpoints.steps(model.recipe.learning.steps, "Learning features", batches):
            network.learn(next(inputs))


def keep_learning(model: Model, data: Dataset) -> None:
    """One pass over `data` for the last stage, if that is competitive. Earlier ones feed a frozen whitening."""
    model.inputs.check(data)
    layers = [layer for stage in stages(model.network)[-1:] for layer in stage if isinstance(layer, CompetitiveConv)]
    batches = Shuffled(len(data), model.recipe.learning.batch, np.random.default_rng(model.seed))
    for rows in islice(batches, math.ceil(len(data) / batches.batch)):
        model.network.step(model.network.statistics(model.inputs(data.samples[rows], batches.random), layers))


def _with_new_readout(donor: Model, classes: np.ndarray, seed: int) -> Model:
    model = Model(donor.recipe, donor.inputs.shape, classes, seed)
    model.inputs, model.network = copy.deepcopy(donor.inputs), copy.deepcopy(donor.network)
    return model
