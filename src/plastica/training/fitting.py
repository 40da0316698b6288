"""The one training path: features without labels, then a readout with them."""

import copy
import hashlib
import math
import re
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from plastica import ranks
from plastica.data import Dataset
from plastica.errors import InputError
from plastica.nn import CompetitiveConv, Whitening, WinTally
from plastica.nn.arguments import trusted
from plastica.nn.lessons import stages
from plastica.readout.tasks import Task, task_of
from plastica.recipes import catalogue
from plastica.recipes.constraint_names import NONE
from plastica.recipes.schema import Backprop, Recipe, Ridge, Softmax
from plastica.recipes.sizing import sized
from plastica.training import manifest
from plastica.training.backprop import backpropagate
from plastica.training.batches import Shuffled, mixed_batch
from plastica.training.checkpoints import Checkpoints
from plastica.training.costs import check_memory
from plastica.training.descent import train_softmax
from plastica.training.model import Model
from plastica.training.ridge_stage import ClassWeight, RidgeTrainer
from plastica.training.scoring import Answers
from plastica.training.tuning import tune


class Fitted(NamedTuple):
    model: Model
    trainer: RidgeTrainer | None
    """It can take more labels."""
    tested: Answers | None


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
    validated: bool = True,
) -> Fitted:
    """Train a model, from a recipe or on another model's features.

    Nothing is learned from `test`; the scores on it go to the model's notes. Without it, a fit that will not be
    `validated` either is a little quicker.
    """
    sources, checkpoints = [data, *filter(None, [unlabelled])], checkpoints or Checkpoints()
    model = blank(start, data, len(unlabelled or ()), seed).to(device)
    if class_weight is not None and not isinstance(model.recipe.readout, Ridge):
        raise InputError("class weights need a ridge readout; use the default recipe, or leave class_weight out")
    check_memory(model, len(data), len(unlabelled or ()))
    if test:
        model.encode(test)
    if isinstance(start, Recipe):
        model.inputs.fit(sources)
    for other in filter(None, [*sources, test]):
        model.inputs.check(other)
    model.notes = {"samples": len(data.firsts)} | ({"unlabelled": len(unlabelled.firsts)} if unlabelled else {})
    model.notes |= {} if data.recordings is None else {"windows": len(data)}
    checkpoints.follow(model)
    members, trainer = list(model.members()) if model.recipe.members else [], None
    with trusted(), model.inputs.keeping(data, unlabelled):
        for place, part in enumerate(members or [model], 1):
            random, readout = np.random.default_rng(part.seed), part.recipe.readout
            if isinstance(start, Recipe):
                learn_features(part, sources, random, checkpoints)
            if isinstance(readout, Ridge):
                trainer = RidgeTrainer(model, readout, class_weight)
                trainer.begin(data, checkpoints.fresh)
            if model.recipe.tuning:
                tune(model, model.recipe.tuning, data, random, checkpoints)
            if trainer:
                trainer.add(data, checkpoints, validated and not test)
                trainer.solve(unlabelled)
            elif isinstance(readout, Softmax):
                train_softmax(model, readout, data, test, random, checkpoints)
            elif isinstance(readout, Backprop):
                description = f"Member {place} of {len(members)}" if members else "Backpropagating"
                backpropagate(part, readout, data, test, random, checkpoints, description)
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise InputError("training diverged to NaN; lower readout.rate")
    if not test:
        return Fitted(model, trainer, None)
    for member in members:
        member.notes["accuracy"] = member.accuracy(test)
    model.notes |= (tested := Answers.of(model, test)).scores()
    return Fitted(model, trainer, tested)


def refit(model: Model, data: Dataset) -> Model:
    """Another readout on the same features."""
    model = copy.copy(model)
    model.recipe = model.recipe.model_copy(update={"tuning": None})
    return fit(model, data, seed=model.seed, device=str(model.device), validated=False).model


def plan(start: Recipe | Model, sources: dict[str, Dataset], seed: int) -> dict[str, Any]:
    """All that decides a fit's result, as JSON."""
    recipe = start if isinstance(start, Recipe) else start.recipe
    described: dict[str, Any] = {"format": manifest.FORMAT, "recipe": recipe.model_dump(), "seed": seed}
    if isinstance(start, Model):
        weights = b"".join(tensor.numpy(force=True).tobytes() for tensor in start.network.state_dict().values())
        described["from"] = hashlib.sha256(weights).hexdigest()[:16]
    return described | {role: source.fingerprint() for role, source in sources.items()}


def blank(start: Recipe | Model, data: Dataset, unlabelled: int, seed: int) -> Model:
    """A model for `data`, with a readout that has learned nothing, and from a recipe with features that have not."""
    labels = data.required_labels()
    task: Task = task_of(labels)
    classes = distinct_classes(labels, data.source) if task == "classification" else np.arange(labels.shape[1])
    recipe = sized(start, data.shape, len(data) + unlabelled) if isinstance(start, Recipe) else start.recipe
    if task != "classification" and not (isinstance(recipe.readout, Ridge) and recipe.readout.constraint == NONE):
        raise InputError(f"a {task} task needs a ridge readout with no constraint; use the default recipe")
    if task != "classification" and recipe.tuning:
        raise InputError(f"tuning is for classes, and this is a {task} task; leave it out")
    if isinstance(start, Recipe):
        return Model(recipe, data.shape, classes, seed, task)
    model = Model(recipe, start.inputs.shape, classes, seed, task)
    model.inputs, model.network = copy.deepcopy(start.inputs), copy.deepcopy(start.network)
    model.inherited, model.mirrored = True, start.mirrored if recipe.input.mirror == "validate" else model.mirrored
    return model


def donor(model: Model, changes: list[str], source: object) -> Model:
    """Another run, whose features a fit starts from."""
    if model.recipe.features_see_labels:
        raise InputError(f"{source}: its features were learned from its labels; start from a competitive run")
    return revised(model, changes, source)


def revised(model: Model, changes: list[str], source: object) -> Model:
    if not all(re.match(r"\s*(readout|tuning|input\.mirror|layers\.\d+\.(gradient|competition))", c) for c in changes):
        raise InputError("the run's features are kept; set only keys of readout and tuning, or input.mirror")
    model = copy.copy(model)
    model.recipe = catalogue.revise(model.recipe.model_dump(), changes, str(source))
    return model


def distinct_classes(labels: np.ndarray, source: str) -> np.ndarray:
    classes = np.unique(labels)
    if len(classes) < 2:
        raise InputError(f"{source}: it has only one class, {str(classes[0])!r}; give at least two")
    return classes


def fit_features(recipe: Recipe, data: Dataset, classes: np.ndarray, seed: int, device: str, whole: bool) -> Model:
    """A model with no readout yet. Unless `data` is the `whole` set, it is sized for a large one."""
    if recipe.features_see_labels:
        raise InputError("this recipe learns its features from labels; use a competitive one")
    model = Model(sized(recipe, data.shape, len(data) if whole else None), data.shape, classes, seed).to(device)
    model.inputs.fit([data])
    learn_features(model, [data], np.random.default_rng(seed), Checkpoints())
    return model


def learn_features(model: Model, sources: list[Dataset], random: np.random.Generator, checkpoints: Checkpoints) -> None:
    """A network with whitening goes through its stages in moments, so that counts as one step."""
    network, batches = model.network, Shuffled(sum(map(len, sources)), model.recipe.learning.batch, random)
    inputs = (mixed_batch(model, sources, rows, random) for rows in batches)
    whitens = [module for module in network.modules() if isinstance(module, Whitening)]
    # A tally layer looks at a few places of the whole batch, which is too little work to share.
    tallies = any(isinstance(module, WinTally) for module in network.modules())
    unshared = batches.batch < ranks.size() or tallies
    for whitening in () if tallies else whitens:
        whitening.batches = min(whitening.batches, math.ceil(batches.samples / batches.batch))
    steps, description = (1, None) if whitens else (model.recipe.learning.steps, "Learning features")
    for _ in checkpoints.steps(steps, description, batches):
        with ranks.alone(unshared), trusted():
            if whitens:
                network.fit(inputs)
            else:
                network.learn(next(inputs))


def keep_learning(model: Model, data: Dataset) -> None:
    """One pass over `data` for the last stage, if that is competitive. Earlier ones feed a frozen whitening."""
    model.inputs.check(data)
    layers = [layer for stage in stages(model.network)[-1:] for layer in stage if isinstance(layer, CompetitiveConv)]
    batches = Shuffled(len(data), model.recipe.learning.batch, np.random.default_rng(model.seed))
    for rows in islice(batches, math.ceil(len(data) / batches.batch)):
        model.network.step(model.network.statistics(mixed_batch(model, [data], rows, batches.random), layers))
