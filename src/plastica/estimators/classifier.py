"""The classifier."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, column_or_1d

from plastica import robustness
from plastica.api import fitting, runs
from plastica.errors import InputError
from plastica.estimators.arrays import grouped, to_numpy, weighted
from plastica.estimators.base import RecipeSource, SupervisedEstimator
from plastica.model import Model
from plastica.recipes.files import DEFAULT
from plastica.runs.folder import SUMS
from plastica.training.context import Context
from plastica.training.readout import ReadoutTrainer
from plastica.training.stages import ACCUMULATE, run_stages
from plastica.training.weights import ClassWeight


class CompetitiveClassifier(ClassifierMixin, SupervisedEstimator):
    """Learns convolutional features by competition, then a linear readout from the labels.

    X is a NumPy array, a memory map or a tensor, channels first: (samples, time), (samples, channels, time), pictures
    or volumes. Signals may also be a list of (channels, time) arrays of unequal length, with NaN for gaps.

    Parameters
    ----------
    recipe : str, path or Network, default "default"
        A built-in recipe's name, a TOML file, or layers of your own, of which a copy is trained.
    settings : mapping, optional
        Changes to the recipe, such as ``{"layers.5.units": 512}``. A value may be a `Constraint` or a `Rule`.
    layout : str, optional
        The order of X's axes, such as "NHW" or "NHWC", where its shape does not tell.
    class_weight : "balanced" or mapping, optional
        A weight for each class.
    random_state : int, default 0
        The seed.
    device : str, default "cpu"
        "cpu", "cuda", "mps", or "auto" for the first of those that is there.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits().images[:400, None], load_digits().target[:400]
    >>> CompetitiveClassifier("fast").fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    _trainer: ReadoutTrainer | None
    _run: Path | None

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

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add labelled samples, of old or new classes, to the readout, which is solved when it is next used.

        A first call learns the features, sized for a large data set, and freezes them.
        """
        first = not self.__sklearn_is_fitted__()
        data = weighted(
            self._labelled(self._first_data(X) if first else self._data_for(self._model, X), y), sample_weight
        )
        named = unique_labels(data.labels, *[] if classes is None else [np.asarray(to_numpy(classes))])
        if first:
            self._fit(None, [data, None, None], incremental=True, classes=named)
        else:
            if self._run and not self._trainer:
                self._trainer = runs.load_trainer(self._model, self._run)
            if not self._trainer:
                raise InputError(
                    "only a ridge readout can take more samples, and a pickle only after partial_fit; fit again"
                )
            self._trainer.add_classes(named)
            run_stages([ACCUMULATE], self._model, Context(self._model.windows(data), trainer=self._trainer))
        self._incremental, self.classes_ = True, self._model.classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each sample's class; or for a multi-label run from the command line, a row of 0 and 1."""
        targets = self._fitted().task.decode(self.predict_proba(X))
        return self.classes_[targets] if targets.ndim == 1 else targets.astype(int)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities: (samples, classes), in the order of `classes_`."""
        return self._apply(X, Model.outputs)

    def prune(self, X: Any, y: Any, speed_up: float = 3.0, unlabelled: Any = None, groups: Any = None) -> Self:
        """Return a classifier about `speed_up` times as fast, without the units that these labels do not need."""
        data = grouped(self._labelled(self._data_for(model := self._with_layers(), X), y), groups)
        return clone(self)._fit(model, [data, self._unlabelled(unlabelled, data), None], speed_up=speed_up)

    def robustness(self, X: Any, y: Any, surrogates: Sequence[Self] = (), **options: Any) -> dict[str, float]:
        """Return the accuracy under noise, blur and attacks, some of them transferred from the `surrogates`.

        The `options` are `epsilon` as a share of the range (2 / 255), `samples` (200), `queries` (1000) and `seed`.
        """
        model, others = self._with_layers(), [other._with_layers() for other in surrogates]
        return robustness.measure(model, self._labelled(self._data_for(model, X), y), others, **options)["accuracies"]

    def _fit(self, start: Model | None, parts: Any, **options: Any) -> Self:
        return super()._fit(start, parts, class_weight=self.class_weight, **options)

    def _checked_labels(self, y: Any) -> np.ndarray:
        labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        return labels

    def _set_model(self, model: Model, source: fitting.Fitted | Path) -> Self:
        self._run, self._trainer = (
            (source.resolve(), None) if isinstance(source, Path) else (None, source.whole_trainer())
        )
        self._incremental, self.classes_ = False, model.classes
        return super()._set_model(model, source)

    def _sums(self) -> ReadoutTrainer | None:
        if not self._trainer and self._run and (self._run / SUMS).is_file():
            self._trainer = runs.load_trainer(self._model, self._run)
        return self._trainer

    def _fitted(self) -> Model:
        model = super()._fitted()
        if self._trainer and not self._trainer.solved:
            self._trainer.solve()
        return model

    def __getstate__(self) -> dict[str, Any]:
        # The readout's sums can be hundreds of megabytes, so a pickle has them only after `partial_fit`.
        state = dict(super().__getstate__())
        return state | {"_trainer": None} if state.get("_incremental") is False else state
