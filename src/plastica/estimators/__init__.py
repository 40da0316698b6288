"""scikit-learn estimators: thin fronts over `plastica.training`."""

import os
from pathlib import Path

from plastica import export
from plastica.estimators.classifier import CompetitiveClassifier
from plastica.estimators.features import CompetitiveFeatures
from plastica.training.devices import usable

__all__ = ["CompetitiveClassifier", "CompetitiveFeatures", "load"]


def load(run: str | os.PathLike[str], device: str = "cpu") -> CompetitiveClassifier | CompetitiveFeatures:
    """The fitted estimator in a run folder, whether `save` or `plastica fit` made it, or in an export."""
    model = export.read(Path(run)).to(usable(device))
    kind = CompetitiveClassifier if len(model.classes) else CompetitiveFeatures
    estimator = kind(recipe=model.recipe, random_state=model.seed, device=device)
    estimator._adopt(model)
    return estimator
