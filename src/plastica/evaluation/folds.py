"""Which samples are held out of what. Samples with one number in `clusters` always stay together."""

import math
import warnings

import numpy as np

from plastica.evaluation.ordering import cumulative_count, strata

FOLDS = 5
NEVER = -1
"""The fold of samples that are always trained on."""
HOLDOUT_SHARE, MAX_HOLDOUT = 0.1, 1000
MAX_OF_A_GROUP = 1000
KEYS = 2**22
"""So few that each is exact in float32."""


def assign_folds(targets: np.ndarray, clusters: np.ndarray, seed: int, count: int = FOLDS) -> np.ndarray:
    """Return each sample's fold. The clusters are stratified by the rarest class in each.

    A class that lies in one cluster cannot be learned without it, so that cluster is in no fold.
    """
    from sklearn.model_selection import StratifiedKFold

    classes = strata(targets)
    pairs = np.unique(np.stack([classes, clusters]), axis=1)
    rarest, folds = np.zeros(clusters.max() + 1, int), np.full(clusters.max() + 1, NEVER)
    by_rarity = np.argsort(-np.bincount(classes)[classes], kind="stable")
    rarest[clusters[by_rarity]] = classes[by_rarity]
    usable = np.setdiff1d(clusters, pairs[1, np.bincount(pairs[0])[pairs[0]] == 1])
    if (count := min(count, int(np.bincount(rarest[usable], minlength=1).max()))) > 1:
        # It warns of classes with fewer members than there are folds, which are usual here.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            splits = StratifiedKFold(count, shuffle=True, random_state=seed % 2**32).split(usable, rarest[usable])
            for fold, (_, held_out) in enumerate(splits):
                folds[usable[held_out]] = fold
    return folds[clusters]


def group_keys(clusters: np.ndarray, seed: int) -> np.ndarray:
    """Return a random number from 0 to 1 for each cluster's rows; past `MAX_OF_A_GROUP` of them, one above 1."""
    count = clusters.max() + 1
    keys = np.random.default_rng(seed).choice(KEYS, count, replace=count > KEYS)[clusters] / KEYS
    return (keys + 2 * (cumulative_count(clusters) >= MAX_OF_A_GROUP)).astype(np.float32)


def tuning_holdout(clusters: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of the samples that tuning never sees, so that they can calibrate and validate the readout.

    They have the smallest keys, so they are whole clusters, and among those that a readout holds out.
    """
    keys = group_keys(clusters, seed)
    return keys <= np.sort(keys)[min(MAX_HOLDOUT, math.ceil(HOLDOUT_SHARE * len(keys))) - 1]
