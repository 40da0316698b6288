"""The stages of a readout that is solved from accumulated features."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from plastica import distributed
from plastica.constraints.layers import constrained_weights
from plastica.data import Dataset
from plastica.errors import InputError
from plastica.evaluation.folds import group_keys, tuning_holdout
from plastica.evaluation.ordering import balanced_subset
from plastica.kernels import dense
from plastica.model import Model
from plastica.nn.arguments import full_precision
from plastica.nn.mixes import mixes_of
from plastica.progress import tracking
from plastica.readouts.base import LinearFit, Readout, Rows, Unlabelled
from plastica.tasks import Classification
from plastica.training.examples import Examples
from plastica.training.weights import ClassWeight, class_weights, sample_weights

if TYPE_CHECKING:
    from plastica.training.context import Context

MIRROR_TRIAL_SAMPLES = 1000
MIN_TO_OVERRULE = 100
"""With fewer labels, features from another run keep its choice of mirror images."""


class _Sharded:
    """A checkpoint's view of a readout to which each process adds its own rows. Any number can go on from it."""

    def __init__(self, readout: Any) -> None:
        self.readout = readout

    def state_dict(self) -> dict[str, Any]:
        self.readout.all_reduce()
        self.readout.keep_on_main()
        return self.readout.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.readout.load_state_dict(state)
        self.readout.keep_on_main()


@dataclass
class ReadoutTrainer:
    """Takes labelled data in any number of parts, and solves for the model's readout when asked."""

    model: Model
    settings: Any
    by_class: dict[Any, float] = field(default_factory=dict)
    mean: np.ndarray = field(default_factory=lambda: np.zeros(1))
    deviation: np.ndarray = field(default_factory=lambda: np.ones(1))
    """Of a regression's targets."""
    largest_unseen_key: float = 4.0
    """The features have seen the labels of rows with larger keys, which therefore cannot calibrate."""
    digest: str = ""
    """Of the weights that gave the accumulated features."""
    examples: Examples = field(default_factory=Examples)
    solved: bool = False

    def __post_init__(self) -> None:
        self.readout = self._new_readout(self.model.width)

    @classmethod
    def for_data(cls, model: Model, data: Dataset, class_weight: ClassWeight, settings: Any = None) -> Self:
        """Return a trainer whose class weights and targets' scale are set by `data`."""
        scale = model.task.target_scale(model.targets(data))
        return cls(model, settings or model.recipe.readout, class_weights(model, data, class_weight), *scale)

    @property
    def tries_mirror(self) -> bool:
        return self.model.recipe.input.mirror == "validate" and len(self.model.inputs.shape) > 2

    def choose_views(self, context: Context) -> None:
        """Decide by held-out error on a subset whether to average features with those of the mirror images."""
        model, data = self.model, context.data
        if self.tries_mirror and not (context.inherited and len(data) < MIN_TO_OVERRULE):
            trial = balanced_subset(model.targets(data), MIRROR_TRIAL_SAMPLES, np.random.default_rng(model.seed))
            model.mirrored = bool(self.best(self.views(data, trial), self.rows(data).take(torch.from_numpy(trial)))[0])

    def accumulate(self, context: Context) -> None:
        """Add the features of the labelled data to the readout."""
        model, readout, data = self.model, self.readout, context.data
        self.check_features()
        rows, self.solved = self.rows(data, readout.count), False
        if model.recipe.tuning and not readout.count:
            self.largest_unseen_key = float(
                rows.keys[torch.from_numpy(tuning_holdout(data.clusters, model.seed))].max()
            )
        withdrawable = None if context.validated_fold is None else rows.keys[torch.from_numpy(context.validated_fold)]
        sharded = readout.expect(int(rows.weights.count_nonzero()), withdrawable)
        sharded &= distributed.world_size() > 1 and len(data) > model.batch
        state = _Sharded(readout) if sharded else readout
        for start in context.checkpoints.steps(len(data), "Computing features", state, stride=model.batch):
            places = np.arange(start, min(start + model.batch, len(data)))
            if len(places := places[distributed.shard(len(places))] if sharded else places):
                with distributed.single_process(sharded):
                    ((_, x),) = model.feature_batches(data, places, None)
                readout.accumulate(rows.take(slice(places[0], places[-1] + 1))._replace(x=dense(x)))
        if sharded:
            readout.all_reduce()  # type: ignore[attr-defined]
        for source in context.sources:
            self.examples.add(model, source)

    @full_precision()
    def solve(self, unlabelled: Dataset | None = None) -> None:
        """Write the solution into the model's readout."""
        model, history, layer = self.model, self.model.history, self.model.readout

        def features(rows: np.ndarray) -> Iterator[Tensor]:
            return (dense(x) for _, x in model.feature_batches(unlabelled, rows, "Self-training"))  # type: ignore[arg-type]

        fit = self.calibrated(
            self.readout.solve(Unlabelled(len(unlabelled), features) if unlabelled else None, self.constraint)
        )
        history.mirrored, history.penalty, history.curve = model.mirrored, fit.penalty, fit.curve
        history.self_training_rounds, self.solved = fit.self_training_rounds, True
        if self.constraint:
            layer.weight = fit.weight
            layer.gain.fill_(fit.gain)
        else:
            layer.weight.copy_(fit.gain * fit.weight)
        layer.bias.copy_(fit.bias)
        model.familiarity = self.examples.fit(model)

    def add_classes(self, labels: np.ndarray) -> None:
        """Give the model an output for each of `labels` that it lacks."""
        model = self.model
        if len(classes := np.union1d(model.classes, labels)) > len(model.classes):
            self.readout.add_classes(
                torch.from_numpy(classes.searchsorted(model.classes)).to(model.device), len(classes)
            )
            model.task, self.solved = Classification(classes), False
            model.readout = model.new_readout().to(model.device)

    def check_features(self) -> None:
        """Refuse to mix the features of two different networks."""
        digest = self.model.features_digest()
        if self.digest not in ("", digest):
            raise InputError("the network has changed since its readout was fitted; call fit(X, y, features=estimator)")
        self.digest = digest

    @property
    def constraint(self) -> Any:
        return getattr(constrained_weights(self.model.readout).get("weight"), "requested", None)

    def rows(self, data: Dataset, earlier: int = 0) -> Rows:
        """Return all but the features, for data that follows `earlier` samples."""
        model, targets = self.model, self.model.targets(data)
        weights = sample_weights(model, data, targets, self.by_class)
        targets = targets if targets.ndim == 1 else ((targets - self.mean) / self.deviation).astype(np.float32)
        columns = (
            np.empty((len(data), 0), np.float32),
            targets,
            weights,
            group_keys(data.clusters, model.seed + earlier),
        )
        return Rows(*(torch.from_numpy(column).to(model.device) for column in columns))

    def views(self, data: Dataset, places: np.ndarray | None = None) -> list[Tensor]:
        """Return those samples' features, in each form that the fit chooses from."""
        batches = [
            views for _, views in self.model.view_batches(data, places, self.tries_mirror or self.model.mirrored)
        ]
        views = [torch.cat(list(map(dense, view))) for view in zip(*batches, strict=True)]
        return views if self.tries_mirror else views[-1:]

    @tracking(None)
    def best(self, views: list[Tensor], rows: Rows, constraint: Any = None) -> tuple[int, LinearFit]:
        """Return the place of the view with the lowest held-out error, and its fit. The views are overwritten."""
        trials = []
        for place, x in enumerate(views):
            (readout := self._new_readout(x.shape[1])).accumulate(rows._replace(x=x))
            trials.append((place, readout.solve(), readout))
        place, fit, readout = min(trials, key=lambda trial: trial[1].squared_error)
        return place, readout.solve(None, constraint) if constraint else fit

    def calibrated(self, fit: LinearFit) -> LinearFit:
        """Return the fit whose scores are logits, or a regression's numbers."""
        rows = fit.held_out
        rows = rows.take(unseen) if (unseen := rows.keys <= self.largest_unseen_key).any() else rows
        factor, offset = self.model.task.calibrate(*rows[:3])
        deviation, mean = map(fit.bias.new_tensor, (self.deviation, self.mean))
        bias = (factor * fit.bias + offset) * deviation + mean
        return replace(fit, weight=fit.weight * deviation, bias=bias, gain=factor * fit.gain)

    def state_dict(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("model", "settings")}
        return state | {
            "readout": self.readout.state_dict(),
            "examples": vars(self.examples),
            "mean": self.mean.tolist(),
            "deviation": self.deviation.tolist(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.readout.load_state_dict(state.pop("readout"))
        vars(self).update(
            state,
            examples=Examples(**state["examples"]),
            mean=np.array(state["mean"]),
            deviation=np.array(state["deviation"]),
        )

    def _new_readout(self, features: int) -> Readout:
        readout = self.settings.create(features, len(self.model.classes), self.model.seed)
        readout.parts, readout.choices = mixes_of(self.model.network, features)
        return readout
