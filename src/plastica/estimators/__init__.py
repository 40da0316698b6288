"""scikit-learn estimators: thin fronts over `plastica.api`."""

import os
from pathlib import Path

from plastica import export
from plastica.estimators.classifier import CompetitiveClassifier
from plastica.estimators.features import CompetitiveFeatures
from plastica.estimators.regressor import CompetitiveRegressor
from plastica.model import devices

__all__ = ["CompetitiveClassifier", "CompetitiveFeatures", "CompetitiveRegressor", "load"]


def load(
    run: str | os.PathLike[str], device: str = "cpu"
) -> CompetitiveClassifier | CompetitiveRegressor | CompetitiveFeatures:
    """Return the fitted estimator in a run folder or an export.

    Parameters
    ----------
    run : str or path
        A folder made by `save` or `plastica fit`, or a file made by `plastica export`. Any class of your own that it
        uses must have been imported.
    device : str, default "cpu"

    Examples
    --------
    >>> CompetitiveClassifier("fast").fit(torch.rand(20, 1, 8, 8), ["a", "b"] * 10).save("run")
    >>> plastica.load("run").classes_.tolist()
    ['a', 'b']
    """
    model = export.read(Path(run)).to(devices.checked(device))
    predictor = CompetitiveRegressor if model.task.name == "regression" else CompetitiveClassifier
    kind = predictor if len(model.classes) else CompetitiveFeatures
    recipe = model.recipe if model.recipe.layers or model.follows_recipe else model.network
    return kind(recipe, random_state=model.seed, device=device)._set_model(model, Path(run))
