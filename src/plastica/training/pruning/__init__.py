"""Drops the units that a task does not need, so that prediction is faster."""

import bisect
import time

import numpy as np
import torch

from plastica.data import Dataset
from plastica.errors import InputError
from plastica.kernels.bank import GROUPS
from plastica.model import Model
from plastica.progress import track, tracking
from plastica.recipes import catalogue
from plastica.recipes.builder import build
from plastica.recipes.layers import Graded, Whiten
from plastica.recipes.schema import Recipe
from plastica.recipes.sizing import UNIT_STEP
from plastica.training.pruning.narrowing import MAX_ROWS, narrowed, width_key, with_widths

PRODUCTS_PER_VALUE = 16
"""Activating, pooling and storing a value take about as long as this many multiplications."""
MARGIN = 1.15
"""For the work that no layer's width changes."""
EPOCHS = 5
STEPS = {"units": UNIT_STEP, "components": 16, "groups": GROUPS}
SHARES = np.linspace(0, 1, 201)


def prune(model: Model, data: Dataset, speed_up: float, changes: catalogue.Settings = ()) -> Model:
    """Return a narrower model to fit a readout to. Where gradients can make up for the loss, its recipe has tuning."""
    if not 1 < speed_up < np.inf:
        raise InputError(f"a speed-up of {speed_up} is not valid; ask for more than 1")
    if not len(model.classes) or model.recipe.backpropagates:
        raise InputError("only a competitive run with a readout can be pruned; give one")
    model.learners_by_layer()
    widths, recipe = _widths(model, speed_up), model.recipe
    graded = any(isinstance(layer, Graded) for layer in recipe.layers)
    # With few labels, self-training gains more than tuning, which would turn it off.
    worthwhile = graded and model.task.name == "classification" and not model.history.self_training_rounds
    if worthwhile and recipe.tunable and not recipe.tuning:
        changes = [f"tuning.epochs={EPOCHS}", *catalogue.pairs(changes)]
    catalogue.for_same_features(recipe, changes)
    sample = data.subset(np.random.default_rng(model.seed).permutation(len(data))[:MAX_ROWS])
    with tracking(None):
        scores = torch.cat([model.readout(features) for _, features in model.feature_batches(sample)])
    # Whitenings go first, from the last one back, so that none ever has more components than inputs.
    order = sorted(widths, key=lambda place: -place if isinstance(recipe.layers[place], Whiten) else place)
    for place in track(order, "Pruning", len(order)):
        with tracking(None):
            model = narrowed(model, place, widths[place], sample, scores)
    return model.with_same_features(catalogue.for_same_features(model.recipe, changes), model.task, model.seed)


def _widths(model: Model, speed_up: float) -> dict[int, int]:
    """Return the new widths: one share of each layer's units, and its root of their components. No clock decides."""
    recipe = model.recipe
    keys = {place: key for place in range(len(recipe.layers)) if (key := width_key(recipe, place))}

    def at(share: float) -> dict[int, int]:
        widths = {}
        for place, key in keys.items():
            old, step = getattr(recipe.layers[place], key), STEPS[key]
            if (width := step * max(1, round(old * share ** (0.5 if key == "components" else 1) / step))) < old:
                widths[place] = width
        return widths

    def cost(recipe: Recipe) -> float:
        size = build(recipe, model.inputs.output_shape, 0)[1]
        return size.products + PRODUCTS_PER_VALUE * size.values

    if not at(0):
        raise InputError("this run's layers are as narrow as the kernels take them, so nothing can be pruned; keep it")
    place = bisect.bisect(
        SHARES, cost(recipe) / speed_up / MARGIN, key=lambda share: cost(with_widths(recipe, at(share)))
    )
    return at(SHARES[max(0, place - 1)])


def measured_speed_up(before: Model, after: Model, data: Dataset) -> float:
    """Time both models on one batch, in turns, so that a busy spell on the machine falls on both."""
    samples, seconds = data.samples[np.arange(after.batch) % len(data)], []
    for model in (before, after) * 4:
        started = time.perf_counter()
        model.batch_outputs(samples)
        seconds.append(time.perf_counter() - started)
    return min(seconds[::2]) / min(seconds[1::2])
