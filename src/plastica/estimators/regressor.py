"""The regressor."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array

from plastica.api.fitting import Fitted
from plastica.estimators.base import SupervisedEstimator
from plastica.model import Model


class CompetitiveRegressor(RegressorMixin, SupervisedEstimator):
    """Learns convolutional features by competition, then a ridge readout that predicts one number or several.

    Parameters
    ----------
    recipe, settings, layout, random_state, device
        As for `CompetitiveClassifier`.

    Examples
    --------
    >>> pitches = np.linspace(0.2, 0.8, 60)
    >>> tones = np.sin(pitches[:, None] * np.arange(80))
    >>> CompetitiveRegressor().fit(tones[::2], pitches[::2]).score(tones[1::2], pitches[1::2]) > 0.9
    True
    """

    def predict(self, X: Any) -> np.ndarray:
        """Return the numbers, in the shape that `y` had."""
        numbers = self._apply(X, Model.outputs)
        return numbers if numbers.shape[1] > 1 or self._model.history.column else numbers[:, 0]

    def _checked_labels(self, y: Any) -> np.ndarray:
        numbers = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._column = numbers.ndim == 2
        return numbers.reshape(len(numbers), -1)

    def _set_model(self, model: Model, source: Fitted | Path) -> Self:
        model.history.column = self.__dict__.pop("_column", model.history.column)
        return super()._set_model(model, source)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
