"""Orders and subsets of samples that keep the classes in proportion."""

import numpy as np


def cumulative_count(keys: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Return, for each row, how many with its key come before it, in that `order` or else in their own."""
    order = np.arange(len(keys)) if order is None else order
    order = order[keys[order].argsort(kind="stable")]
    counts = np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return counts


def strata(targets: np.ndarray) -> np.ndarray:
    """Return each sample's class. Rows of labels or numbers count as one class."""
    return targets if targets.ndim == 1 else np.zeros(len(targets), int)


def balanced_subset(targets: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Return about `size` rows: as many from each class, and at least ten, up to three times `size` in all."""
    counts = cumulative_count(classes := strata(targets), random.permutation(len(targets)))
    chosen = np.flatnonzero(counts < max(10, size // len(np.unique(classes))))
    return np.sort(chosen[classes[chosen].argsort(kind="stable")[: 3 * size]])


def stratified_order(targets: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a random order in which any start has the classes in their usual shares, after two of each."""
    counts = cumulative_count(classes := strata(targets), random.random(len(targets)).argsort())
    return np.lexsort([classes, np.where(counts < 2, counts - 2, counts / np.bincount(classes)[classes])])
