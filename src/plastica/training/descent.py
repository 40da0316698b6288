"""The supervised stage of the papers' recipes: plain SGD on the readout, and on any layers that backpropagate."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from plastica import ranks
from plastica.constraints.layers import constrained_weights
from plastica.data import Dataset
from plastica.data.storage import allocate
from plastica.kernels import Map, Sparse, dense, sent
from plastica.readout.softmax import descend
from plastica.recipes.schema import Softmax
from plastica.training.batches import Shuffled
from plastica.training.checkpoints import Checkpoints
from plastica.training.curves import Curve
from plastica.training.draws import Draws
from plastica.training.model import Model
from plastica.training.parallel import parallel

CURVE_POINTS = 20


class _Features:
    """A data set's features: computed once where they cannot change, and otherwise on demand. A GPU computes them
    sooner than the host could send them."""

    def __init__(self, model: Model, data: Dataset, fixed: bool) -> None:
        self.model, self.data = model, data
        self.kept = _gather(model.features(data), len(data)) if fixed and model.device.type == "cpu" else None

    def take(self, rows: np.ndarray, random: np.random.Generator | None = None) -> Map:
        if self.kept is not None:
            return self.kept[rows] if isinstance(self.kept, Sparse) else torch.from_numpy(self.kept[rows])

        def compute(own: slice) -> Map:
            samples = self.model.inputs.take(self.data, rows[own])
            return self.model.features_of(samples, Draws(random, len(rows), own) if random else None)

        return ranks.by_rows(compute, len(rows))


def _gather(batches: Iterable[tuple[slice, Map]], samples: int) -> Any:
    arrays: list[Any] = []
    for rows, features in batches:
        parts = [features.index, features.starts] if isinstance(features, Sparse) else [dense(features).numpy()]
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
    """Leaves the error curve in `model.notes`. The test data is only watched.

    The features of a batch are far fewer than the readout's weights, so processes join those, and all take one step.
    """
    recipe = model.recipe
    fixed = not recipe.backpropagates
    features = _Features(model, data, fixed and not (recipe.input.crop or recipe.input.flip))
    watched = _Features(model, test, fixed) if test else None
    labels = model.encode(data)
    weights = [weight for weight in model.network.parameters() if weight.requires_grad]
    if weights and checkpoints.fresh and not constrained_weights(model.readout):
        model.readout.weight.copy_(
            torch.from_numpy(random.normal(0, model.width**-0.5, model.readout.weight.shape)).float()
        )
    curve = Curve(
        model.notes, settings.steps, CURVE_POINTS, (lambda: _error(model.eval(), watched)) if watched else None
    )
    batches = Shuffled(len(data), settings.batch, random)
    draws = Draws(random, settings.batch, ranks.share(settings.batch))
    network = parallel(model.network, settings.batch) if weights else model.network
    for step in checkpoints.steps(
        settings.steps, "Backpropagating" if weights else "Fitting the readout", batches, curve
    ):
        rows, rate = next(batches), _rate(settings, step)
        wanted = sent(labels[rows], model.device)
        if not weights:
            logits = descend(model.readout, features.take(rows, random), wanted, rate, settings.dropout, random)
        else:
            model.learning(random)
            with torch.enable_grad():
                own = network(model.inputs(model.inputs.take(data, rows[draws.own]), draws))
                x = ranks.joined(own.detach(), ranks.shares(len(rows))).requires_grad_()
                logits = descend(model.readout, x, wanted, rate, settings.dropout, random)
                own.backward(x.grad[draws.own] * ranks.size())
            for weight in weights:
                weight.detach().sub_(weight.grad, alpha=rate)  # type: ignore[arg-type]
                weight.grad = None
        curve.add(step, logits, wanted)
    model.eval()


@torch.no_grad()
def _error(model: Model, features: _Features) -> float:
    rows = np.arange(len(features.data))
    guesses = [model.readout(features.take(rows[part])).argmax(1) for part in model.batches(len(rows))]
    return float((torch.cat(guesses).numpy(force=True) != model.encode(features.data)).mean())
