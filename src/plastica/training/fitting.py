"""The one training path: features without labels, then a readout with them."""

import numpy as np
import torch

from plastica.data import Dataset
from plastica.errors import InputError
from plastica.progress import track
from plastica.recipes.schema import Recipe
from plastica.training.batches import shuffled
from plastica.training.descent import train_softmax
from plastica.training.model import Model


def fit(recipe: Recipe, data: Dataset, test: Dataset | None = None, seed: int = 0, device: str = "cpu") -> Model:
    """A trained model. Nothing is learned from `test`; the accuracy on it goes to the model's notes."""
    classes = np.unique(data.required_labels())
    if len(classes) < 2:
        raise InputError(f"{data.source}: it has only one class, {str(classes[0])!r}; give at least two")
    model = Model(recipe, data.shape, classes, seed).to(device)
    model.inputs.fit(data)
    if test:
        model.inputs.check(test)
        model.encode(test)
    model.notes["samples"] = len(data)
    random = np.random.default_rng(seed)
    batches = (model.inputs(data.samples[rows], random) for rows in shuffled(len(data), recipe.learning.batch, random))
    if recipe.learning.steps:
        model.network.fit(track(batches, "Learning features", recipe.learning.steps))
    # torch's dropout layers draw from the global generator alone.
    with torch.random.fork_rng(devices=[], enabled=recipe.backpropagates):
        if recipe.backpropagates:
            torch.default_generator.manual_seed(seed)
        train_softmax(model, recipe.readout, data, test, random)
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise InputError("training diverged to NaN; lower readout.rate")
    return model
