"""The scores that the tasks with classes share. scikit-learn loads slowly, so it is imported on first use."""

from typing import Any

import numpy as np

Z = 1.96
"""For intervals of 95 %."""


def auc(present: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
    """Return the mean area under the ROC curve, over the outputs that have both positive and negative samples."""
    from sklearn.metrics import roc_auc_score

    mixed = present.any(0) & ~present.all(0)
    return (
        {"auc": float(roc_auc_score(present[:, mixed].squeeze(), outputs[:, mixed].squeeze()))} if mixed.any() else {}
    )


def accuracies(right: np.ndarray, classes: np.ndarray, clusters: np.ndarray) -> dict[str, Any]:
    """Return the accuracy, the mean of each class's recall, and the latter's interval.

    The interval is Wilson's, for the number of independent samples that the classes' sizes and the clusters are worth.
    """
    _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    recalls, weights = np.bincount(classes, right) / counts, 1 / counts[classes] / len(counts)
    balanced, deviations = float(recalls.mean()), (right - recalls[classes]) * weights
    # Where all predictions are right or all are wrong, nothing shows how alike a cluster's are; they then count as one.
    spread = deviations if deviations.any() else weights
    design_effect = max(1, (np.bincount(clusters, spread) ** 2).sum() / (spread**2).sum())
    z2_over_n = Z**2 * (weights**2).sum() * design_effect
    middle, reach = balanced + z2_over_n / 2, (z2_over_n * balanced * (1 - balanced) + z2_over_n**2 / 4) ** 0.5
    interval = [float(np.clip((middle + side * reach) / (1 + z2_over_n), 0, 1)) for side in (-1, 1)]
    return {"accuracy": float(right.mean()), "balanced_accuracy": balanced, "interval": interval}
