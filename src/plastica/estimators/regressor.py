"""The regressor."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length

from plastica.estimators.base import CompetitiveEstimator, Features, plain
from plastica.training.model import Model


class CompetitiveRegressor(RegressorMixin, CompetitiveEstimator):
    """Learns convolutional features by competition, then a ridge readout that predicts one number or several.

    The parameters are those of `CompetitiveClassifier`, less `class_weight`.
    """

    def fit(self, X: Any, y: Any, unlabelled: Any = None, groups: Any = None, features: Features = None) -> Self:
        """`unlabelled`, `groups` and `features` are as for `CompetitiveClassifier`."""
        start, data = self._start(X, features)
        numbers = check_array(plain(self._required(y)), ensure_2d=False, dtype=np.float64, input_name="y")
        check_consistent_length(data.samples, numbers)
        model = self._fit(start, replace(data, labels=numbers.reshape(len(data), -1)), unlabelled, groups).model
        model.notes["column"] = numbers.ndim == 2
        self._adopt(model)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """In the shape that `y` had."""
        numbers = self._answers(X, Model.probabilities)
        return numbers if numbers.shape[1] > 1 or self._model.notes.get("column") else numbers[:, 0]

    def embed(self, X: Any) -> np.ndarray:
        """The features that the readout sees: (samples, features) in float32."""
        return self._transform(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
