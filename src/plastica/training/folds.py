"""Which samples are held out of what."""

import math

import numpy as np

from plastica.data import Dataset
from plastica.readout.places import classes_of
from plastica.readout.sums import lots_for
from plastica.training.model import Model

FOLDS = 5
MOST_CROSS_VALIDATED = 3000
"""With more labels than this, one fold of up to about this many is enough."""
NEVER = -1
"""The fold of samples that are always trained on."""
SPARED_SHARE, MOST_SPARED = 0.1, 1000


def folds_for(labels: np.ndarray, clusters: np.ndarray, seed: int, count: int = FOLDS) -> np.ndarray:
    """Each sample's fold. Clusters stay whole, and are dealt out class by class, the largest first.

    A class that lies in one cluster cannot be learned without it, so that cluster is in no fold.
    """
    labels = classes_of(labels)
    pairs = np.unique(np.stack([labels, clusters]), axis=1)
    lonely = pairs[1, np.bincount(pairs[0])[pairs[0]] == 1]
    sizes, rarest = np.bincount(clusters), np.zeros(clusters.max() + 1, int)
    by_rarity = np.argsort(-np.bincount(labels)[labels], kind="stable")
    rarest[clusters[by_rarity]] = labels[by_rarity]
    order = np.lexsort([np.random.default_rng(seed).random(len(sizes)), -sizes, rarest])
    order = order[~np.isin(order, lonely)]
    folds = np.full(len(sizes), NEVER)
    folds[order] = np.arange(len(order)) % count
    return folds[clusters]


def spared(data: Dataset, seed: int) -> np.ndarray:
    """The samples that tuning never sees, so that they can calibrate and validate the readout. They have the smallest
    lots, so they are whole clusters and in the readout's probe."""
    lots = lots_for(data.clusters, seed).numpy()
    return lots <= np.sort(lots)[min(MOST_SPARED, math.ceil(SPARED_SHARE * len(data))) - 1]


def single_fold(model: Model, data: Dataset) -> bool:
    """Whether only the first of the `validation_folds` is scored."""
    return len(data) > MOST_CROSS_VALIDATED or model.recipe.tuning is not None


def validation_folds(model: Model, data: Dataset, labels: np.ndarray) -> np.ndarray:
    """Each sample's fold, for the accuracy of a run with no test data. `labels` are as `Model.encode` gives them."""
    count = max(FOLDS, round(len(data) / MOST_CROSS_VALIDATED))
    folds = folds_for(labels, data.clusters, model.seed, count)
    return np.where(folds == NEVER, NEVER, ~spared(data, model.seed)) if model.recipe.tuning else folds
