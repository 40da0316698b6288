"""The unlabelled samples most worth labelling next."""

import numpy as np
import torch
import torch.nn.functional as F

from plastica.data import Dataset
from plastica.model import Model

COUNT = 48
UNSURE_SHARE = 0.25


def suggest(model: Model, unlabelled: Dataset, most: int) -> tuple[Dataset, np.ndarray]:
    """Return, of `most` random samples, those whose two best classes are closest and that are unlike each other.

    Their outputs come with them. For a regression, only being unlike counts.
    """
    distinct = np.unique(unlabelled.identities, return_index=True)[1]
    pool = unlabelled.subset(np.sort(np.random.default_rng(model.seed).permutation(distinct)[:most]))
    features = model.features(pool)
    outputs = model.task.activation(model.readout(features)).numpy(force=True)
    rows = np.arange(len(pool))
    if model.task.name == "classification":
        rows = np.diff(np.sort(outputs)[:, -2:])[:, 0].argsort()[: max(COUNT, int(UNSURE_SHARE * len(pool)))]
    directions = F.normalize((features - features.mean(0))[rows])
    similarity, chosen = directions @ directions.T, [0]
    while len(chosen) < min(COUNT, len(rows)):
        chosen.append(
            int(similarity[chosen].amax(0).index_fill_(0, similarity.new_tensor(chosen).long(), torch.inf).argmin())
        )
    return pool.subset(rows[chosen]), outputs[rows[chosen]]
