"""The run's features beside random filters and raw values, under one readout, on one capped subset."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.data import Dataset
from plastica.evaluation.folds import NEVER, assign_folds
from plastica.evaluation.ordering import stratified_order
from plastica.model import Model
from plastica.readouts.ridge import Ridge
from plastica.tasks import Classification
from plastica.training.context import Context
from plastica.training.features import learn_features
from plastica.training.readout import ReadoutTrainer
from plastica.training.validation import fold_outputs

PRODUCTS = 3e10
"""Multiplications for the features of one subset, so that a report takes a few seconds."""
SHARE = 0.02
"""Or this share of the samples, where that is more."""
FEWEST, USUAL, MOST = 250, 600, 1500
CURVE_POINTS, MAX_RAW_VALUES = 5, 2**14


@dataclass(frozen=True)
class Comparison:
    samples: int
    tested: int
    """The number of test samples; 0 stands for cross-validation."""
    methods: dict[str, dict[str, Any]]
    """The scores of each."""
    curves: dict[str, list[tuple[int, dict[str, Any]]]]
    """For each method, the scores by number of labels."""


def affordable(model: Model, samples: int) -> int:
    """Return how many samples a part of the report may look at. No clock decides, so reports repeat."""
    cheap = min(USUAL, PRODUCTS / max(1, model.size.products) / (1 + model.mirrored))
    return int(np.clip(max(cheap, SHARE * samples), FEWEST, MOST))


def subsets(
    model: Model, training: Dataset, test: Dataset | None, samples: int, random: np.random.Generator
) -> list[Dataset]:
    """Return subsets of the training data and of any test data, for features that learned from that many `samples`."""

    def subset(data: Dataset, size: int) -> Dataset:
        return data.subset(np.sort(stratified_order(model.targets(data), random)[:size]))

    cap = affordable(model, samples)
    seen = subset(training, cap * 2 // 3 if test else cap)
    return [seen, subset(test, cap - len(seen))] if test else [seen]


def compare(
    model: Model, parts: list[Dataset], learned: Tensor, sources: list[Dataset], random: np.random.Generator
) -> Comparison:
    """Score each method. `learned` is the features of the `subsets` in `parts`, which were learned from `sources`."""
    seen, tested = parts[0], sum(map(len, parts[1:]))
    targets = np.concatenate([model.targets(part) for part in parts])
    folds = np.repeat([NEVER, 0], [len(seen), tested]) if tested else assign_folds(targets, seen.clusters, model.seed)
    if not tested and len(np.unique(targets[folds != NEVER], axis=0)) < 2:
        return Comparison(len(seen), 0, {}, {})
    readout = model.recipe.readout if isinstance(model.recipe.readout, Ridge) else Ridge()
    trainer = ReadoutTrainer.for_data(model, seen, None, readout.model_copy(update={"penalty": None}))
    rows, order, scored = trainer.rows(seen), stratified_order(targets[: len(seen)], random), folds != NEVER
    clusters = (parts[1] if tested else seen.subset(scored)).clusters

    def scores(x: Tensor, share: float) -> tuple[int, dict[str, Any]]:
        outputs = np.zeros((len(targets), len(model.classes)))
        for fold in np.unique(folds[scored]):
            taught, held_out = order[folds[order] != fold], np.flatnonzero(folds == fold)
            taught = taught[: max(2, math.ceil(share * len(taught)))]
            outputs[held_out] = fold_outputs(trainer, [x], rows, taught, held_out)
        return len(taught), model.task.metrics(targets[scored], outputs[scored], clusters)

    # Features that have seen every label would be judged unfairly without a test.
    forms = {"learned filters": learned} if tested or not model.recipe.features_see_labels else {}
    if model.follows_recipe:
        forms["random filters"] = torch.cat(list(map(with_random_filters(model, sources).features, parts)))
    forms["raw pixels" if len(seen.shape) > 2 else "raw values"] = _raw_values(model, parts)
    shares = [2.0**-n for n in reversed(range(CURVE_POINTS)) if not n or len(seen) >> n >= 2 * len(model.classes)]
    curves = {name: [scores(x, share) for share in shares] for name, x in forms.items()}
    known = targets[: len(seen)]
    constant = np.bincount(known, minlength=len(model.classes)) if known.ndim == 1 else known.mean(0)
    baseline = model.task.metrics(targets[scored], np.tile(constant, (scored.sum(), 1)), clusters)
    methods = {name: curve[-1][1] for name, curve in curves.items()}
    return Comparison(
        len(seen), tested, methods | {"the mean" if "mae" in baseline else "the majority": baseline}, curves
    )


def with_random_filters(model: Model, sources: list[Dataset]) -> Model:
    """Return the same network with its first filters. Its whitenings are fitted to those."""
    learning = model.recipe.learning.model_copy(update={"steps": 0, "batch": min(model.recipe.learning.batch, 16)})
    recipe = model.recipe.model_copy(update={"learning": learning, "members": []})
    control = Model(recipe, model.inputs.shape, Classification(np.array([])), model.seed).to(model.device)
    control.inputs, control.mirrored = model.inputs, model.mirrored
    learn_features(control, Context(*sources[:2]))  # type: ignore[arg-type]
    return control


def _raw_values(model: Model, parts: list[Dataset]) -> Tensor:
    """Return the samples' values. Large samples are thinned, and signals are cut or padded to the training length."""
    shape = model.inputs.output_shape
    step = math.ceil(math.prod(shape) / MAX_RAW_VALUES)
    batches = (x for part in parts for _, x in model.map_batches(model.inputs, part, None, None))
    return torch.cat([F.pad(x, (0, shape[-1] - x.shape[-1])).flatten(1)[:, ::step].nan_to_num() for x in batches])
