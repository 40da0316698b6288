"""What the estimators share: their parameters, their input checks and their run folder."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from plastica.analysis.evidence import evidence
from plastica.api import fitting, runs
from plastica.data import Dataset
from plastica.data.dataset import to_common_shape
from plastica.data.job import Job
from plastica.data.layouts import arrange, arrange_like
from plastica.data.signals import by_recording, windows
from plastica.data.target import kind_of
from plastica.errors import InputError
from plastica.estimators.arrays import grouped, ragged, to_numpy, weighted
from plastica.model import Model, devices
from plastica.nn import Network
from plastica.recipes import catalogue
from plastica.recipes.files import DEFAULT
from plastica.recipes.schema import Recipe
from plastica.runs import folder
from plastica.training.readout import ReadoutTrainer

type RecipeSource = str | os.PathLike[str] | Recipe | Network
type Features = CompetitiveEstimator | str | os.PathLike[str] | None


class CompetitiveEstimator(BaseEstimator):
    _model: Model

    def __init__(
        self,
        recipe: RecipeSource = DEFAULT,
        *,
        settings: Mapping[str, Any] | None = None,
        layout: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        self.recipe, self.settings, self.layout = recipe, settings, layout
        self.random_state, self.device = random_state, device

    def save(self, run: str | os.PathLike[str], overwrite: bool = False, sums: bool = True) -> None:
        """Write the run folder that `plastica.load` and the command line read. Only a run is ever overwritten.

        A classifier's `sums` let `partial_fit` go on after loading. They hold features of training samples, and can
        take hundreds of megabytes.
        """
        runs.save(self._with_layers(), self._sums() if sums else None, Path(run), overwrite)

    @property
    def network_(self) -> torch.nn.Module:
        """The fitted feature layers. They expect normalised batches."""
        return self._with_layers().network

    @property
    def mirrored_(self) -> bool:
        """Whether each sample's features are averaged with its mirror image's."""
        return self._fitted().mirrored

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

    def _with_layers(self) -> Model:
        if not (model := self._fitted()).has_layers:
            raise InputError("an ONNX file gives predictions but no layers; load the run folder")
        return model

    def _sums(self) -> ReadoutTrainer | None:
        return None

    def _set_model(self, model: Model, source: fitting.Fitted | Path) -> Self:
        """Take the model of a new fit, or one that was loaded from that path."""
        self._model, history = model, model.history
        if isinstance(source, Path):
            names = history.feature_names_in and np.array(history.feature_names_in, object)
            known = {"n_features_in_": history.n_features_in, "feature_names_in_": names}
            self.__dict__.update({name: value for name, value in known.items() if value is not None})
        else:
            model.layout, history.n_features_in = self.layout or model.layout, getattr(self, "n_features_in_", None)
            history.feature_names_in = list(getattr(self, "feature_names_in_", ())) or None
        return self

    def _first_data(self, X: Any, like: Model | None = None) -> Dataset:
        """Forget the last fit, and return the data of a new one, in the shape of the model `like` if there is one."""
        for stale in "_model", "n_features_in_", "feature_names_in_":
            self.__dict__.pop(stale, None)
        if like:
            return self._data_for(like, X)
        if listed := ragged(X, self.layout, "X"):
            return listed
        return Dataset(arrange(validate_data(self, to_numpy(X), allow_nd=True, ensure_all_finite=False), self.layout))

    def _more_data(self, X: Any, shape: tuple[int, ...], layout: str | None, name: str = "X") -> Dataset:
        """Return data that must have the `shape` of the first. Only a table's columns are checked by count and name."""
        if listed := ragged(X, self.layout or layout, name, shape):
            return listed
        array = check_array(X := to_numpy(X), allow_nd=True, ensure_all_finite=False, estimator=self, input_name=name)
        if array.ndim == 2 and len(shape) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)
        return Dataset(arrange_like(array, shape, self.layout or layout), source=name)

    def _data_for(self, model: Model, X: Any) -> Dataset:
        return self._more_data(X, model.inputs.shape, model.layout)

    def _fit(self, start: Model | None, parts: list[Dataset | None], **options: Any) -> Self:
        """Fit to the labelled, unlabelled and test data in `parts`, from `start` or else from the recipe."""
        given, settings = list(filter(None, parts)), self.settings or {}
        if start:
            recipe = start.recipe
        elif isinstance(self.recipe, torch.nn.Module):
            recipe, options["network"] = catalogue.for_network(self.recipe, settings), self.recipe
        elif isinstance(self.recipe, Recipe):
            recipe = catalogue.revise(self.recipe.model_dump(), settings, "of the run")
        else:
            recipe = catalogue.load(self.recipe, settings, kind_of(given[0].shape))
        given = [windows(part, recipe.input.window, recipe.input.rate) for part in given]
        cut = iter(to_common_shape(given) if len(given[0].shape) == 2 else given)
        labelled, unlabelled, test = (part and next(cut) for part in parts)
        state = self.random_state
        seed = int(state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31))
        options |= {"seed": seed, "device": devices.checked(self.device)}
        fitted = fitting.fit(start or recipe, Job(labelled, unlabelled, test, {}, {}), fitting.Options(**options))
        return self._set_model(fitted.model, fitted)

    def _apply(self, X: Any, compute: Callable[[Model, Dataset], np.ndarray]) -> np.ndarray:
        """Return a row for each sample: for a long recording, the mean of its windows'."""
        data = (model := self._fitted()).windows(self._data_for(model, X))
        return by_recording(data, compute(model, data))[1]

    def _embed(self, X: Any) -> np.ndarray:
        return self._apply(X, lambda model, data: model.features(data).numpy(force=True))


class SupervisedEstimator(CompetitiveEstimator):
    def fit(
        self,
        X: Any,
        y: Any,
        unlabelled: Any = None,
        groups: Any = None,
        features: Features = None,
        *,
        sample_weight: Any = None,
        test: tuple[Any, Any] | None = None,
        validate: bool = False,
    ) -> Self:
        """Learn the features from all samples, and then the readout from the labelled ones.

        Parameters
        ----------
        X, y : array-like
            The samples and their labels, in which -1 is a class like any other.
        unlabelled : array-like, optional
            More samples like X.
        groups : array-like, optional
            Samples of one group, such as a patient, are always held out together.
        features : estimator or path, optional
            A fitted estimator or a run folder, whose layers are kept. The classes may be new, with one example each.
        sample_weight : array-like, optional
            How much each sample counts in the readout.
        test : (X, y), optional
            Data to put `scores_` on. Its duplicates are left out of training.
        validate : bool, default False
            Whether to cross-validate for `scores_`, where there is no `test`.
        """
        start = None
        if features is not None:
            source = (
                features._with_layers() if isinstance(features, CompetitiveEstimator) else folder.read(Path(features))
            )
            start = fitting.reusable(source, self.settings or {}, "features")
        data = weighted(grouped(self._labelled(self._first_data(X, start), y), groups), sample_weight)
        held_out = test and self._labelled(self._more_data(test[0], data.shape, None, "test"), test[1])
        return self._fit(start, [data, self._unlabelled(unlabelled, data), held_out or None], validate=validate)

    def embed(self, X: Any) -> np.ndarray:
        """Return the features that the readout sees: (samples, features) in float32."""
        return self._embed(X)

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Return whether each sample is unlike the training data, so that its prediction should not be trusted."""
        if self._fitted().familiarity is None:
            raise InputError("this run has not measured what is familiar; fit it again, with a ridge readout")
        return self._apply(X, lambda model, data: model.outputs_and_novelty(data)[:, -1:])[:, 0] > 1

    def explain(self, X: Any) -> np.ndarray:
        """Return the evidence for each sample's prediction, at each of its positions: (samples, *grid)."""
        model = self._with_layers()
        return np.concatenate([maps for _, maps, _ in evidence(model, self._data_for(model, X))])

    @property
    def scores_(self) -> dict[str, Any]:
        """The scores on the fit's test data; or with the prefix "cv_", those of its cross-validation."""
        return self._fitted().history.scores

    def _unlabelled(self, X: Any, like: Dataset) -> Dataset | None:
        return None if X is None else self._more_data(X, like.shape, None, "unlabelled")

    def _labelled(self, data: Dataset, y: Any) -> Dataset:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        check_consistent_length(data.samples, labels := self._checked_labels(to_numpy(y)))
        return replace(data, labels=labels)

    def _checked_labels(self, y: Any) -> np.ndarray:
        raise NotImplementedError
