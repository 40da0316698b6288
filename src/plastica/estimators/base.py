"""What the two estimators share: their settings, their input checks and their run folder."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from plastica.data import Dataset
from plastica.data.layouts import arrange, arrange_like
from plastica.recipes import catalogue
from plastica.recipes.schema import Recipe
from plastica.training import runs
from plastica.training.model import Model
from plastica.training.workspace import claim

RecipeSource = str | os.PathLike[str] | Recipe


def plain(values: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


class CompetitiveEstimator(BaseEstimator):
    recipe: RecipeSource
    settings: Mapping[str, Any] | None
    layout: str | None
    random_state: int | np.random.RandomState | None
    device: str
    _model: Model

    def save(self, run: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the run folder that `plastica.load` and the command line read. Only a run is ever overwritten."""
        model = self._ready()
        with claim(Path(run), overwrite) as space, space.finishing() as folder:
            runs.write(model, folder)

    @property
    def network_(self) -> torch.nn.Module:
        """The feature layers. They expect normalised batches."""
        return self._ready().network

    @property
    def mirrored_(self) -> bool:
        """Whether each sample's features are averaged with its mirror image's."""
        return self._ready().mirrored

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _ready(self) -> Model:
        check_is_fitted(self)
        return self._model

    def _adopt(self, model: Model) -> None:
        self._model = model

    def _recipe(self) -> Recipe:
        changes = [
            f"{key}={json.dumps(value, default=np.generic.item)}" for key, value in (self.settings or {}).items()
        ]
        if isinstance(self.recipe, Recipe):
            return catalogue.revise(self.recipe.model_dump(), changes, "of the run")
        return catalogue.load(self.recipe, changes)

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _first_data(self, X: Any) -> Dataset:
        """The data of a new fit, which forgets the last one."""
        if self.__sklearn_is_fitted__():
            del self._model
        return Dataset(arrange(validate_data(self, plain(X), allow_nd=True, ensure_all_finite=False), self.layout))

    def _more_data(self, X: Any, shape: tuple[int, ...], layout: str | None, name: str = "X") -> Dataset:
        """Data that must have the `shape` of the first. Only a table's columns are checked by count and name."""
        X = plain(X)
        array = check_array(X, allow_nd=True, ensure_all_finite=False, estimator=self, input_name=name)
        if array.ndim == 2 and len(shape) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)
        return Dataset(arrange_like(array, shape, self.layout or layout), source=name)

    def _data_for(self, model: Model, X: Any) -> Dataset:
        return self._more_data(X, model.inputs.shape, model.layout)

    def _transform(self, X: Any) -> np.ndarray:
        model = self._ready()
        return model.all_features(self._data_for(model, X)).numpy(force=True)
