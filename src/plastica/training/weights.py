"""How much each labelled sample counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from plastica.data import Dataset
from plastica.errors import InputError
from plastica.model import Model

type ClassWeight = Mapping[Any, float] | str | None


def class_weights(model: Model, data: Dataset, class_weight: ClassWeight) -> dict[Any, float]:
    """Return the weights that are not 1, by class. Without a `class_weight`, the recipe's applies."""
    class_weight = model.recipe.readout.class_weight if class_weight is None else class_weight
    if class_weight == "equal" or model.task.name != "classification":
        return {}
    if class_weight == "balanced":
        from sklearn.utils.class_weight import compute_class_weight

        present = np.unique(targets := model.targets(data))
        weights = compute_class_weight("balanced", classes=present, y=targets, sample_weight=data.weights)
        return dict(zip(model.classes[present].tolist(), weights.tolist(), strict=True))
    if not isinstance(class_weight, Mapping) or not all(0 <= weight < np.inf for weight in class_weight.values()):
        raise InputError(
            f"class_weight={class_weight!r} is not valid; give 'balanced', or a weight of 0 or more by class"
        )
    if unknown := set(class_weight) - set(model.classes.tolist()):
        raise InputError(f"class_weight names {unknown.pop()!r}, which is no class; use the labels as they are in y")
    return {name: float(class_weight[name]) for name in model.classes.tolist() if name in class_weight}


def sample_weights(model: Model, data: Dataset, targets: np.ndarray, by_class: dict[Any, float]) -> np.ndarray:
    """Return each sample's own weight times that of its class, in float32."""
    weights = (
        np.array([by_class.get(name, 1) for name in model.classes.tolist()])[targets]
        if by_class
        else np.ones(len(data))
    )
    return (weights if data.weights is None else weights * data.weights).astype(np.float32)
