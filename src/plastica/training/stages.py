"""A recipe as a list of named stages, and the loop that runs them."""

from collections.abc import Callable
from typing import NamedTuple

from plastica.errors import InputError
from plastica.model import Model
from plastica.nn.arguments import full_precision, skip_finite_checks
from plastica.recipes import catalogue
from plastica.recipes.schema import Backprop, Recipe, Softmax
from plastica.training.backprop import backpropagate
from plastica.training.context import Context
from plastica.training.features import learn_features
from plastica.training.softmax import train_softmax
from plastica.training.tuning import tune


class Stage(NamedTuple):
    """One step of a fit. `run` changes the model in place, and `name` is its key in a checkpoint."""

    name: str
    run: Callable[[Model, Context], None]


LEARN_FEATURES = Stage("learn features", learn_features)
CHOOSE_VIEWS = Stage("choose views", lambda model, context: context.readout(model).choose_views(context))
TUNE = Stage("tune", tune)
ACCUMULATE = Stage("accumulate", lambda model, context: context.readout(model).accumulate(context))
SOLVE = Stage("solve", lambda model, context: context.readout(model).solve(context.unlabelled))
BY_GRADIENT = {Softmax: Stage("descend", train_softmax), Backprop: Stage("backpropagate", backpropagate)}


def compile_stages(recipe: Recipe, features: bool = True, readout: bool = True) -> list[Stage]:
    """Return the stages that learn a recipe's `features` without labels, and then its `readout` with them."""
    if members := catalogue.members(recipe):
        return [_of_member(stage, place) for place, each in enumerate(members) for stage in compile_stages(each)]
    tuning = [TUNE] if recipe.tuning else []
    gradient = BY_GRADIENT.get(type(recipe.readout))
    supervised = [*tuning, gradient] if gradient else [CHOOSE_VIEWS, *tuning, ACCUMULATE, SOLVE]
    return [LEARN_FEATURES] * features + supervised * readout


def _of_member(stage: Stage, place: int) -> Stage:
    return Stage(f"member {place + 1}: {stage.name}", lambda model, context: stage.run(model.member(place), context))


def run_stages(stages: list[Stage], model: Model, context: Context) -> None:
    """Run each stage that the last checkpoint has not finished."""
    checkpoints = context.checkpoints
    checkpoints.restore(model)
    with skip_finite_checks(), full_precision(), model.inputs.cached_on_device(*context.sources):
        for stage in stages:
            if stage.name not in checkpoints.finished:
                checkpoints.stage = stage.name
                stage.run(model, context)
                checkpoints.finished.append(stage.name)
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise InputError("training diverged to NaN; lower readout.rate or learning.rate")
