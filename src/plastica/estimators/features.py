"""The transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from plastica.data.signals import windows
from plastica.estimators.base import CompetitiveEstimator
from plastica.training import fitting
from plastica.training.devices import usable


class CompetitiveFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CompetitiveEstimator):
    """Learns convolutional features from signals, pictures or volumes by competition, without labels.

    The parameters are those of `CompetitiveClassifier`, less `class_weight`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` is ignored."""
        return self._begin(X, whole=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """The first call goes through every stage, with sizes for a large data set. Whitening then stays frozen, and
        each later call is one pass for the competitive layers behind the last whitening."""
        if not self.__sklearn_is_fitted__():
            return self._begin(X, whole=False)
        fitting.keep_learning(self._model, self._model.cut(self._data_for(self._model, X)))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """(samples, features) in float32."""
        return self._transform(X)

    def _begin(self, X: Any, whole: bool) -> Self:
        data = self._first_data(X)
        recipe = self._recipe(data)
        data = windows(data, recipe.input.window, recipe.input.rate)
        model = fitting.fit_features(recipe, data, np.array([]), self._seed(), usable(self.device), whole)
        model.layout = self.layout
        self._adopt(model)
        return self

    @property
    def _n_features_out(self) -> int:
        return self._ready().width

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
