"""One fit, from data in memory to a measured model."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from plastica import distributed
from plastica.constraints import constrain
from plastica.data import Dataset
from plastica.data.job import Job
from plastica.errors import InputError
from plastica.evaluation.predictions import Predictions
from plastica.model import Model
from plastica.model.cache import FeatureCache
from plastica.nn import Network
from plastica.nn.pretrained import Pretrained
from plastica.progress import note
from plastica.readouts.base import SolvedSettings
from plastica.recipes import catalogue
from plastica.recipes.schema import Recipe
from plastica.recipes.sizing import sized
from plastica.settings import NONE, as_constraint
from plastica.tasks import Classification, Task, task_for
from plastica.training import costs
from plastica.training.checkpoints import Checkpoints
from plastica.training.context import Context
from plastica.training.pruning import prune
from plastica.training.readout import ReadoutTrainer
from plastica.training.stages import SOLVE, compile_stages, run_stages
from plastica.training.validation import cross_validate, validation_folds
from plastica.training.weights import ClassWeight


@dataclass(frozen=True)
class Options:
    """How to fit."""

    seed: int = 0
    device: str = "cpu"
    class_weight: ClassWeight = None
    validate: bool = False
    """Whether to cross-validate where there is no test data."""
    network: Network | None = None
    """Untrained layers that take the place of the recipe's."""
    speed_up: float | None = None
    """With it, the model to start from is pruned, and `settings` change its recipe."""
    settings: catalogue.Settings = ()
    incremental: bool = False
    """Whether more data will follow. The network is then sized for a large set, and the readout is left unsolved."""
    classes: np.ndarray | None = None
    """All the classes, if the data may lack some."""


class Fitted(NamedTuple):
    model: Model
    job: Job
    """The data that was used."""
    predictions: Predictions | None
    """For the test data, or else by cross-validation."""
    context: Context

    def whole_trainer(self) -> ReadoutTrainer | None:
        """Return the readout's trainer, which can take more labels, with any fold that validation took put back."""
        context = self.context
        if (trainer := context.trainer) and context.validated_fold is not None:
            trainer.accumulate(Context(context.data.subset(context.validated_fold)))
            trainer.solved, context.validated_fold = True, None
        return trainer


def fit(
    start: Recipe | Model, job: Job, options: Options | None = None, checkpoints: Checkpoints | None = None
) -> Fitted:
    """Train a model from a recipe, or on another model's features. Nothing is learned from the test data."""
    options, job, inherited = options or Options(), job.without_leaks(), isinstance(start, Model)
    context = Context(
        job.training,
        job.unlabelled,
        job.test,
        options.class_weight,
        inherited,
        checkpoints=checkpoints or Checkpoints(),
    )
    unpruned = start.to(options.device) if isinstance(start, Model) and options.speed_up is not None else None
    if unpruned:
        start = prune(unpruned, context.data, options.speed_up or 0, options.settings)
    model = new_model(start, job, options).to(options.device)
    _check(model, job, context, normalise=not inherited)
    folds = _folds(model, context, pruned=bool(unpruned)) if options.validate and not job.test else None
    stages = compile_stages(model.recipe, features=not inherited, readout=bool(job.training))
    fixed = isinstance(model.recipe.readout, SolvedSettings) and not model.recipe.tuning
    context.features = (
        FeatureCache() if fixed and distributed.world_size() == 1 and model.device.type == "cpu" else None
    )
    with model.caching(context.features):
        run_stages([stage for stage in stages if not (options.incremental and stage is SOLVE)], model, context)
        predictions = _test(model, job.test, unpruned) if job.test else None
        if folds is not None and (predictions := cross_validate(model, context, folds)):
            model.history.scores.update({f"cv_{name}": score for name, score in predictions.scores.items()})
    return Fitted(model, job, predictions, context)


def new_model(start: Recipe | Model, job: Job, options: Options) -> Model:
    """Return a model for the data, with a blank readout; and if it is from a recipe, with untrained features."""
    sources = list(filter(None, [job.training, job.unlabelled]))
    shape, samples = sources[0].shape, None if options.incremental else sum(map(len, sources))
    recipe = start.recipe if isinstance(start, Model) else sized(start, shape, samples)
    task = _task(recipe, job.training, options)
    if isinstance(start, Model):
        return start.with_same_features(recipe, task, options.seed)
    if (network := copy.deepcopy(options.network)) is not None:
        network = (
            Network(*network, torch.nn.Flatten()) if type(network) is Network else Network(network, torch.nn.Flatten())
        )
        network.steps = recipe.learning.steps
        if constraint := as_constraint(recipe.constraint):
            constrain(network, constraint)
    return Model(recipe, shape, task, options.seed, network)


def _task(recipe: Recipe, data: Dataset | None, options: Options) -> Task:
    solved = isinstance(recipe.readout, SolvedSettings)
    if data is None:
        if recipe.features_see_labels:
            raise InputError("this recipe learns its features from labels; use a competitive one")
        return Classification(np.array([]))
    task = task_for(data.required_labels() if options.classes is None else options.classes, data.source)
    if not isinstance(task, Classification) and not (solved and recipe.readout.constraint == NONE):
        raise InputError(f"a {task.name} task needs a ridge readout with no constraint; use the default recipe")
    if not isinstance(task, Classification) and recipe.tuning:
        raise InputError(f"tuning is for classes, and this is a {task.name} task; leave it out")
    if options.incremental and (not solved or recipe.tuning):
        raise InputError("partial_fit needs a ridge readout, and no tuning; use fit, or the default recipe")
    if options.incremental and options.class_weight == "balanced":
        raise InputError("partial_fit cannot know the balance of classes to come; give a weight for each class")
    return task


def _check(model: Model, job: Job, context: Context, normalise: bool) -> None:
    """Measure the data's scale if asked, refuse at once what would fail later, and record the counts."""
    training, unlabelled, history = job.training, job.unlabelled, model.history
    if training:
        costs.check_memory(model, len(training), len(unlabelled or ()))
    if normalise:
        model.inputs.fit(context.sources)
        for layer in model.network.modules():
            if isinstance(layer, Pretrained):
                layer.undo_normalisation(model.inputs.mean, model.inputs.deviation, model.inputs.peak)
    for data in job.parts().values():
        model.inputs.check(data)
    for data in filter(None, [training, job.test]):
        model.targets(data)
    history.samples, history.unlabelled = (len(data.firsts) if data else None for data in (training, unlabelled))
    history.windows = len(training) if training and training.recordings is not None else None


def _folds(model: Model, context: Context, pruned: bool) -> np.ndarray | None:
    """Return the validation folds; or None, with a note, where there is no honest way."""
    if pruned or model.recipe.backpropagates or model.recipe.readout.type == "backprop":
        cause = "the units were chosen with" if pruned else "this recipe's features have seen"
        note(f"{cause} every label, so nothing is left to validate on; give --test for an accuracy")
        return None
    if (folds := validation_folds(model, context.data)).max() == 0:
        context.validated_fold = folds == 0
    return folds


def _test(model: Model, test: Dataset, unpruned: Model | None) -> Predictions:
    """Score the model on `test`, and any members of it and the model that it was pruned from."""
    for member in map(model.member, range(len(model.recipe.members))):
        member.history.scores["accuracy"] = member.accuracy(test)
    model.history.scores.update((predictions := model.evaluate(test)).scores)
    scores = unpruned.evaluate(test).scores if unpruned else {}
    model.history.scores.update({f"unpruned_{name}": scores[name] for name in ("accuracy", "r2") if name in scores})
    return predictions


def reusable(model: Model, settings: catalogue.Settings, source: object) -> Model:
    """Return another run's model as the start of a fit, with `settings` applied to its recipe."""
    if model.recipe.features_see_labels:
        raise InputError(f"{source}: its features were learned from its labels; start from a competitive run")
    model = copy.copy(model)
    model.recipe = catalogue.for_same_features(model.recipe, settings)
    return model
