"""The supervised stage of the papers' recipes: plain SGD on the readout, and on any layers that backpropagate."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from plastica.constraints.layers import keepers
from plastica.data import Dataset
from plastica.data.storage import allocate, slices
from plastica.kernels import Map, Sparse
from plastica.readout.softmax import descend
from plastica.recipes.schema import Softmax
from plastica.training.batches import Shuffled
from plastica.training.checkpoints import Checkpoints
from plastica.training.curves import Curve
from plastica.training.model import Model

CURVE_POINTS = 20


class _Features:
    """A data set's features: computed once where they cannot change, and otherwise on demand."""

    def __init__(self, model: Model, data: Dataset, fixed: bool) -> None:
        self.model, self.data = model, data
        self.kept = _gather(model.features(data), len(data)) if fixed else None

    def take(self, rows: np.ndarray | slice, random: np.random.Generator | None = None) -> Map:
        if isinstance(self.kept, Sparse):
            return self.kept[rows]
        if self.kept is not None:
            return torch.tensor(self.kept[rows], device=self.model.device)
        model, samples = self.model, self.data.samples[rows]
        if model.recipe.backpropagates:
            return model.network(model.inputs(samples, random))
        return model.features_of(samples, random)


def _gather(batches: Iterable[tuple[slice, Map]], samples: int) -> Any:
    arrays: list[Any] = []
    for rows, features in batches:
        parts = [features.index, features.starts] if isinstance(features, Sparse) else [features.numpy(force=True)]
        arrays = arrays or [allocate((samples, part.shape[1]), part.dtype) for part in parts]
        for array, part in zip(arrays, parts, strict=True):
            array[rows] = part
    return replace(features, index=arrays[0], starts=arrays[1]) if isinstance(features, Sparse) else arrays[0]


def _rate(settings: Softmax, step: int) -> float:
    factors = {"constant": 1, "linear": 1 - step / settings.steps, "thirds": 0.1 ** (3 * step // settings.steps)}
    return settings.rate * factors[settings.schedule]


def train_softmax(
    model: Model,
    settings: Softmax,
    data: Dataset,
    test: Dataset | None,
    random: np.random.Generator,
    checkpoints: Checkpoints,
) -> None:
    """Leaves the error curve in `model.notes`. The test data is only watched."""
    recipe = model.recipe
    fixed = not recipe.backpropagates
    features = _Features(model, data, fixed and not (recipe.input.crop or recipe.input.flip))
    watched = _Features(model, test, fixed) if test else None
    labels = torch.from_numpy(model.encode(data)).to(model.device)
    weights = [weight for weight in model.network.parameters() if weight.requires_grad]
    if weights and checkpoints.fresh and not keepers(model.readout):
        model.readout.weight.copy_(torch.from_numpy(random.normal(0, model.width**-0.5, model.readout.weight.shape)))
    curve = Curve(
        model.notes, settings.steps, CURVE_POINTS, (lambda: _error(model.eval(), watched)) if watched else None
    )
    batches = Shuffled(len(data), settings.batch, random)
    for step in checkpoints.steps(
        settings.steps, "Backpropagating" if weights else "Fitting the readout", batches, curve
    ):
        rows, rate = next(batches), _rate(settings, step)
        if weights:
            model.learning(random)
        with torch.enable_grad():
            logits = descend(model.readout, features.take(rows, random), labels[rows], rate, settings.dropout, random)
        for weight in weights:
            weight.detach().sub_(weight.grad, alpha=rate)  # type: ignore[arg-type]
            weight.grad = None
        curve.add(step, logits, labels[rows])
    model.eval()


@torch.no_grad()
def _error(model: Model, features: _Features) -> float:
    guesses = [model.readout(features.take(rows)).argmax(1) for rows in slices(len(features.data), 200)]
    return float((torch.cat(guesses).numpy(force=True) != model.encode(features.data)).mean())
