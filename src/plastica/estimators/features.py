"""The transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from plastica.estimators.base import CompetitiveEstimator
from plastica.training.features import continue_learning


class CompetitiveFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CompetitiveEstimator):
    """Learns convolutional features from signals, pictures or volumes by competition, without labels.

    Parameters
    ----------
    recipe, settings, layout, random_state, device
        As for `CompetitiveClassifier`.

    Examples
    --------
    >>> CompetitiveFeatures("fast").fit_transform(torch.rand(20, 1, 8, 8)).dtype
    dtype('float32')
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the features. `y` is ignored."""
        return self._fit(None, [None, self._first_data(X), None])

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Take one pass over X with the layers behind the last whitening. A first call is a `fit` for a large set."""
        if not self.__sklearn_is_fitted__():
            return self._fit(None, [None, self._first_data(X), None], incremental=True)
        continue_learning(self._with_layers(), self._model.windows(self._data_for(self._model, X)))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the features: (samples, features) in float32."""
        return self._embed(X)

    @property
    def _n_features_out(self) -> int:
        return self._fitted().width

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
