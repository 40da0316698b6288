"""The memory and the time that a fit will take."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch

from plastica import distributed
from plastica.data import Dataset
from plastica.memory import require
from plastica.model import Model
from plastica.nn import Whitening
from plastica.nn.learners import learning_phases
from plastica.readouts.base import SolvedSettings
from plastica.recipes.schema import Backprop
from plastica.training.features import MAX_KEPT_VALUES
from plastica.training.readout import MIRROR_TRIAL_SAMPLES

LIBRARIES = 5e8
"""Bytes, for Python, torch and the rest."""
FIXED_SECONDS = 12
"""For starting, and for the report."""


def memory(model: Model, labelled: int, unlabelled: int) -> float:
    """Return the bytes beyond the data and the libraries, to a factor of about 1.5."""
    recipe, width, readout = model.recipe, model.width, model.recipe.readout
    cells = math.prod(model.inputs.shape)
    learning = min(MAX_KEPT_VALUES, recipe.learning.batch * cells * max(recipe.learning.steps, Whitening.batches))
    if recipe.tuning:
        learning = max(learning, 3 * min(recipe.tuning.batch, labelled) * model.size.values)
    if not isinstance(readout, SolvedSettings):
        batch = min(readout.batch, labelled) if isinstance(readout, Backprop) else readout.batch
        values = 4 * model.size.values / max(1, len(recipe.members)) if recipe.backpropagates else cells + width / 8
        return 4 * max(learning, batch * values)
    trial = 5 * min(labelled, MIRROR_TRIAL_SAMPLES) * width
    solving = readout.costs(width, labelled, unlabelled)[0]
    return 4 * (max(learning, trial, solving) + min(labelled, model.batch) * (width + 4 * cells))


def check_memory(model: Model, labelled: int, unlabelled: int) -> None:
    if model.device.type == "cpu":
        remedy = f"its {model.width:,} features need fewer units (--recipe fast, or --set), or a smaller batch"
        require(distributed.local_rank()[1] * memory(model, labelled, unlabelled), "this fit", remedy)


def seconds(model: Model, data: Dataset, labelled: int, unlabelled: int) -> float:
    """Return the time, to a factor of about 2, from that of one batch and one matrix product on this machine."""
    recipe, readout, width = model.recipe, model.recipe.readout, model.width
    batch, matrix = data.samples[np.arange(min(64, model.batch)) % len(data)], torch.ones(1024, 1024)
    sample = _warm_seconds(lambda: model.views(batch, False)) / len(batch)
    views = 1 + (recipe.input.mirror != "never" and len(data.shape) > 2)
    passes = recipe.learning.steps * recipe.learning.batch * max(1, len(learning_phases(model.network)) / 3)
    if tuning := recipe.tuning:
        passes += 5 * max(tuning.epochs * labelled, tuning.least_steps * min(labelled, tuning.batch))
    if isinstance(readout, Backprop):
        passes += 3 * max(readout.epochs * labelled, readout.least_steps * min(labelled, readout.batch))
    elif isinstance(readout, SolvedSettings):
        _, products, pool = readout.costs(width, labelled, unlabelled)
        passes += views * (labelled + pool + min(labelled, 4 * MIRROR_TRIAL_SAMPLES))
        passes += products / len(matrix) ** 3 * _warm_seconds(lambda: matrix @ matrix) / sample
    else:
        passes += readout.steps * readout.batch * (3 if recipe.backpropagates else 0.2) + views * labelled
    return FIXED_SECONDS + passes * sample


def _warm_seconds(work: Callable[[], object]) -> float:
    """Time a second call of `work`, since the first may have to compile."""
    work()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
