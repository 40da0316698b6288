"""Where rows stand among their own kind."""

import numpy as np


def places_among_equals(keys: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """For each row, how many with its key come before it, in that `order` or else in their own."""
    order = np.arange(len(keys)) if order is None else order
    order = order[keys[order].argsort(kind="stable")]
    places = np.empty(len(keys), np.int64)
    places[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return places


def classes_of(labels: np.ndarray) -> np.ndarray:
    """Rows of labels or numbers count as one class."""
    return labels if labels.ndim == 1 else np.zeros(len(labels), int)
