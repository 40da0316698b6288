"""What the estimators share: their settings, their input checks and their run folder."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from plastica.data import Dataset
from plastica.data.dataset import alike
from plastica.data.layouts import arrange, arrange_like
from plastica.data.signals import Ragged, by_recording, windows
from plastica.data.target import kind_of
from plastica.errors import InputError
from plastica.recipes import catalogue
from plastica.recipes.schema import Recipe
from plastica.training import fitting, runs
from plastica.training.devices import usable
from plastica.training.model import Model
from plastica.training.workspace import claim

type RecipeSource = str | os.PathLike[str] | Recipe


def plain(values: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _ragged(X: Any, layout: str | None, name: str) -> Dataset | None:
    """A list of arrays of unequal length is signals."""
    if not isinstance(X, list | tuple) or not all(isinstance(each, np.ndarray | torch.Tensor) for each in X):
        return None
    if len({each.shape for each in X}) < 2:
        return None
    rows = [np.atleast_2d(plain(each).T if layout == "NLC" else plain(each)) for each in X]
    for place, row in enumerate(rows):
        if row.shape[:-1] != rows[0].shape[:1] or not row.size or row.dtype.kind not in "biuf":
            raise InputError(
                f"{name}: sample {place} is {row.dtype} of shape {row.shape}, and the first has {rows[0].shape}; "
                "give signals as (channels, time), or pictures of one size"
            )
    return Dataset(Ragged(rows), source=name)


class CompetitiveEstimator(BaseEstimator):
    _model: Model

    def __init__(
        self,
        recipe: RecipeSource = catalogue.DEFAULT,
        *,
        settings: Mapping[str, Any] | None = None,
        layout: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self.recipe, self.settings, self.layout = recipe, settings, layout
        self.random_state, self.device = random_state, device

    def save(self, run: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the run folder that `plastica.load` and the command line read. Only a run is ever overwritten."""
        model = self._ready()
        with claim(Path(run), overwrite) as space, space.finishing() as folder:
            runs.write(model, folder)

    @property
    def network_(self) -> torch.nn.Module:
        """The feature layers. They expect normalised batches."""
        return self._layered().network

    @property
    def mirrored_(self) -> bool:
        """Whether each sample's features are averaged with its mirror image's."""
        return self._ready().mirrored

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _ready(self) -> Model:
        check_is_fitted(self)
        return self._model

    def _layered(self) -> Model:
        if (model := self._ready()).opaque:
            raise InputError("an ONNX file gives answers but no layers; load the run folder")
        return model

    def _adopt(self, model: Model) -> None:
        self._model = model

    def _changes(self) -> list[str]:
        return [f"{key}={json.dumps(value, default=np.generic.item)}" for key, value in (self.settings or {}).items()]

    def _recipe(self, data: Dataset) -> Recipe:
        if isinstance(self.recipe, Recipe):
            return catalogue.revise(self.recipe.model_dump(), self._changes(), "of the run")
        return catalogue.load(self.recipe, self._changes(), kind_of(data.shape))

    def _seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _first_data(self, X: Any) -> Dataset:
        """The data of a new fit, which forgets the last one."""
        if self.__sklearn_is_fitted__():
            del self._model
        if self.layout in (None, "NL", "NCL", "NLC") and (ragged := _ragged(X, self.layout, "X")):
            return ragged
        return Dataset(arrange(validate_data(self, plain(X), allow_nd=True, ensure_all_finite=False), self.layout))

    def _more_data(self, X: Any, shape: tuple[int, ...], layout: str | None, name: str = "X") -> Dataset:
        """Data that must have the `shape` of the first. Only a table's columns are checked by count and name."""
        if len(shape) == 2 and (ragged := _ragged(X, self.layout or layout, name)):
            return ragged
        X = plain(X)
        array = check_array(X, allow_nd=True, ensure_all_finite=False, estimator=self, input_name=name)
        if array.ndim == 2 and len(shape) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)
        return Dataset(arrange_like(array, shape, self.layout or layout), source=name)

    def _data_for(self, model: Model, X: Any) -> Dataset:
        return self._more_data(X, model.inputs.shape, model.layout)

    def _required(self, y: Any) -> Any:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        return y

    def _start(self, X: Any, features: Features) -> tuple[Model | None, Dataset]:
        """The model whose `features` a new fit keeps, if any, and its data."""
        if features is None:
            return None, self._first_data(X)
        given = features._layered() if isinstance(features, CompetitiveEstimator) else runs.read(Path(features))
        model = fitting.donor(given, self._changes(), "features")
        for stale in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(stale, None)
        return model, self._data_for(model, X)

    def _fit(self, start: Model | None, data: Dataset, unlabelled: Any, groups: Any, **options: Any) -> fitting.Fitted:
        recipe = start.recipe if start else self._recipe(data)
        parts = [self._grouped(data, groups)]
        parts += [] if unlabelled is None else [self._more_data(unlabelled, data.shape, None, "unlabelled")]
        parts = [windows(part, recipe.input.window, recipe.input.rate) for part in parts]
        data, *more = alike(parts) if len(data.shape) == 2 else parts
        options |= {"seed": self._seed(), "device": usable(self.device)}
        fitted = fitting.fit(start or recipe, data, None, next(iter(more), None), validated=False, **options)
        fitted.model.layout = self.layout or (start.layout if start else None)
        return fitted

    def _grouped(self, data: Dataset, groups: Any) -> Dataset:
        if groups is None:
            return data
        check_consistent_length(data.samples, groups := column_or_1d(plain(groups)))
        return replace(data, groups=groups)

    def _answers(self, X: Any, answer: Callable[[Model, Dataset], np.ndarray]) -> np.ndarray:
        """A row for each sample: for a long recording, the mean of its windows'."""
        model = self._ready()
        data = model.cut(self._data_for(model, X))
        return by_recording(data, answer(model, data))[1]

    def _transform(self, X: Any) -> np.ndarray:
        return self._answers(X, lambda model, data: model.all_features(data).numpy(force=True))


type Features = CompetitiveEstimator | str | os.PathLike[str] | None
