"""The classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from plastica import robustness
from plastica.data import Dataset
from plastica.data.signals import windows
from plastica.errors import InputError
from plastica.estimators.base import CompetitiveEstimator, Features, RecipeSource, plain
from plastica.recipes.catalogue import DEFAULT
from plastica.recipes.schema import Ridge
from plastica.training import fitting, pruning
from plastica.training.devices import usable
from plastica.training.model import Model
from plastica.training.ridge_stage import ClassWeight, RidgeTrainer


class CompetitiveClassifier(ClassifierMixin, CompetitiveEstimator):
    """Learns convolutional features by competition, then a linear readout from the labels.

    X is a NumPy array, a memory map or a tensor, channels first: (samples, time), (samples, channels, time), pictures
    or volumes. Signals may also be a list of (channels, time) arrays of unequal length, with NaN for gaps.

    Parameters
    ----------
    recipe : a built-in recipe's name or a TOML file.
    settings : changes to the recipe, such as ``{"layers.5.units": 512}``.
    layout : the order of X's axes, such as "NHW" or "NHWC", where its shape does not tell.
    class_weight : "balanced", or a weight for each class.
    random_state : the seed.
    device : "cpu", "cuda", "mps", or "auto" for the best one here.
    """

    classes_: np.ndarray

    def __init__(
        self,
        recipe: RecipeSource = DEFAULT,
        *,
        settings: Mapping[str, Any] | None = None,
        layout: str | None = None,
        class_weight: ClassWeight = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "cpu",
    ) -> None:
        super().__init__(recipe, settings=settings, layout=layout, random_state=random_state, device=device)
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, unlabelled: Any = None, groups: Any = None, features: Features = None) -> Self:
        """`unlabelled` holds more samples like X. In `y`, -1 is a class like any other. Samples of one of the `groups`,
        such as a patient, are left out together when the penalty is chosen and the probabilities are calibrated.

        `features` is a fitted estimator or a run folder, whose layers take the place of the recipe's. Then one example
        of each class is enough, and the classes may be new.
        """
        start, data = self._start(X, features)
        fitted = self._fit(start, self._labelled(data, y), unlabelled, groups, class_weight=self.class_weight)
        self._adopt(fitted.model, fitted.trainer)
        return self

    def prune(self, X: Any, y: Any, speed_up: float = 3.0, unlabelled: Any = None, groups: Any = None) -> Self:
        """A new classifier without the units that these labels do not need, refitted to them. It predicts about
        `speed_up` times as fast. `unlabelled` and `groups` are as for `fit`."""
        model, new = self._layered(), clone(self)
        data = self._labelled(self._data_for(model, X), y)
        start = pruning.pruned(model, model.cut(data), speed_up, [])
        fitted = new._fit(start, data, unlabelled, groups, class_weight=self.class_weight)
        new._adopt(fitted.model, fitted.trainer)
        return new

    def robustness(self, X: Any, y: Any, surrogates: Sequence[Self] = (), **options: Any) -> dict[str, float]:
        """The accuracy under noise, blur and attacks, some of them transferred from the `surrogates`. The `options`
        are `epsilon` as a share of the range (2 / 255), `samples` (200), `queries` (1000) and `seed`."""
        model, others = self._layered(), [other._layered() for other in surrogates]
        return robustness.measure(model, self._labelled(self._data_for(model, X), y), others, **options)["accuracies"]

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add labelled samples to the readout. The first call needs `classes`; it learns the features, sized for a
        large data set, and freezes them. The readout is solved when it is next used."""
        if not self.__sklearn_is_fitted__():
            return self._begin(self._labelled(self._first_data(X), y), classes)
        data = self._labelled(self._data_for(self._model, X), y)
        if classes is not None and not np.array_equal(np.unique(plain(classes)), self.classes_):
            raise InputError(
                f"classes={classes!r} is not the same as on the first call, {self.classes_!r}; leave it out"
            )
        if self._trainer is None:
            raise InputError("a loaded run does not keep its readout's sums, nor does a softmax readout; fit again")
        self._trainer.add(self._model.cut(data))
        self._streaming = True
        return self

    def predict(self, X: Any) -> np.ndarray:
        """A run with several labels for a sample, made by the command line, gives a row of 0 and 1 for each."""
        chances = self.predict_proba(X)
        return (chances > 0.5).astype(int) if self._model.task == "multi-label" else self.classes_[chances.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """(samples, classes), in the order of `classes_`."""
        return self._answers(X, Model.probabilities)

    def embed(self, X: Any) -> np.ndarray:
        """The features that the readout sees: (samples, features) in float32."""
        return self._transform(X)

    def _begin(self, data: Dataset, classes: Any) -> Self:
        recipe = self._recipe(data)
        data = windows(data, recipe.input.window, recipe.input.rate)
        if classes is None:
            raise InputError("classes must be passed on the first call to partial_fit; list every label")
        if not isinstance(recipe.readout, Ridge):
            raise InputError("partial_fit needs a ridge readout; use fit, or the default recipe")
        if "balanced" in (self.class_weight, recipe.readout.class_weight):
            raise InputError("partial_fit cannot know the balance of classes to come; give a weight for each class")
        known = fitting.distinct_classes(np.asarray(plain(classes)), "classes")
        model = fitting.fit_features(recipe, data, known, self._seed(), usable(self.device), whole=False)
        model.layout = self.layout
        trainer = RidgeTrainer(model, recipe.readout, self.class_weight)
        trainer.add(data)
        self._adopt(model, trainer)
        self._streaming = True
        return self

    def _labelled(self, data: Dataset, y: Any) -> Dataset:
        labels = check_array(
            column_or_1d(plain(self._required(y)), warn=True), ensure_2d=False, dtype=None, input_name="y"
        )
        check_consistent_length(data.samples, labels)
        check_classification_targets(labels)
        return replace(data, labels=labels)

    def _adopt(self, model: Model, trainer: RidgeTrainer | None = None) -> None:
        self._model, self._trainer, self._streaming, self.classes_ = model, trainer, False, model.classes

    def _ready(self) -> Model:
        model = super()._ready()
        if self._trainer and not self._trainer.solved:
            self._trainer.solve()
        return model

    def __getstate__(self) -> dict[str, Any]:
        """The readout's sums can be hundreds of megabytes, so a pickle has them only after `partial_fit`."""
        state = dict(super().__getstate__())
        return state | {"_trainer": None} if state.get("_streaming") is False else state
