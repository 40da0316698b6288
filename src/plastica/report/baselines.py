"""What learned filters are compared with."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.data import Dataset
from plastica.training import fitting
from plastica.training.checkpoints import Checkpoints
from plastica.training.model import Model

MOST_RAW_VALUES = 2**14


def with_random_filters(model: Model, pool: list[Dataset]) -> Model:
    """The same network with its first filters. Its whitening is fitted to those."""
    learning = model.recipe.learning
    changes = {"learning": learning.model_copy(update={"steps": 0, "batch": min(learning.batch, 16)}), "members": []}
    twin = Model(model.recipe.model_copy(update=changes), model.inputs.shape, np.array([]), model.seed).to(model.device)
    twin.inputs, twin.mirrored = model.inputs, model.mirrored
    fitting.learn_features(twin, pool, np.random.default_rng(model.seed), Checkpoints())
    return twin


def raw_values(model: Model, parts: list[Dataset]) -> Tensor:
    """Large samples are thinned evenly. Signals are cut to the training length, or filled up with zeros."""
    shape = model.inputs.output_shape
    step = math.ceil(math.prod(shape) / MOST_RAW_VALUES)
    batches = (model.inputs(part.samples[rows]) for part in parts for rows in model.batches(len(part)))
    return torch.cat([F.pad(x, (0, shape[-1] - x.shape[-1])).flatten(1)[:, ::step].nan_to_num() for x in batches])
