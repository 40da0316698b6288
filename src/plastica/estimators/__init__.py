"""scikit-learn estimators: thin fronts over `plastica.training`."""

import os
from pathlib import Path

from plastica import export
from plastica.estimators.classifier import CompetitiveClassifier
from plastica.estimators.features import CompetitiveFeatures
from plastica.estimators.regressor import CompetitiveRegressor
from plastica.training.devices import usable

__all__ = ["CompetitiveClassifier", "CompetitiveFeatures", "CompetitiveRegressor", "load"]


def load(
    run: str | os.PathLike[str], device: str = "cpu"
) -> CompetitiveClassifier | CompetitiveRegressor | CompetitiveFeatures:
    """The fitted estimator in a run folder, whether `save` or `plastica fit` made it, or in an export."""
    model = export.read(Path(run)).to(usable(device))
    predictor = CompetitiveRegressor if model.task == "regression" else CompetitiveClassifier
    kind = predictor if len(model.classes) else CompetitiveFeatures
    estimator = kind(recipe=model.recipe, random_state=model.seed, device=device)
    estimator._adopt(model)
    return estimator
