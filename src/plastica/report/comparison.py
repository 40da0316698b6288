"""The run's features beside random filters and raw values, under one readout, on one capped subset."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.data import Dataset
from plastica.readout.places import classes_of, places_among_equals
from plastica.recipes.schema import Ridge
from plastica.report.baselines import raw_values, with_random_filters
from plastica.training.folds import NEVER, folds_for
from plastica.training.model import Model
from plastica.training.ridge_stage import RidgeTrainer
from plastica.training.scoring import Answers
from plastica.training.validation import fold_outputs

PRODUCTS = 3e10
"""Multiplications for the features of one subset, so that a report takes a few seconds."""
SHARE = 0.02
"""Or this share of the samples, where that is more."""
FEWEST, USUAL, MOST = 250, 600, 1500
CURVE_POINTS = 5


@dataclass(frozen=True)
class Comparison:
    samples: int
    tested: int
    """Of test samples; 0 stands for cross-validation."""
    methods: dict[str, dict[str, Any]]
    """The scores of each."""
    curves: dict[str, list[tuple[int, dict[str, Any]]]]
    """For each method, the scores by number of labels."""


def affordable(model: Model, samples: int) -> int:
    """How many samples a part of the report may look at. No clock decides, so reports repeat."""
    cheap = min(USUAL, PRODUCTS / max(1, model.products) / (1 + model.mirrored))
    return int(np.clip(max(cheap, SHARE * samples), FEWEST, MOST))


def in_turns(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A random order in which any start has the classes in their usual shares, after two of each."""
    places = places_among_equals(labels := classes_of(labels), random.random(len(labels)).argsort())
    return np.lexsort([labels, np.where(places < 2, places - 2, places / np.bincount(labels)[labels])])


def subsets(
    model: Model, training: Dataset, test: Dataset | None, samples: int, random: np.random.Generator
) -> list[Dataset]:
    """Of the training data, and of any test data, for features that learned from that many `samples`."""
    cap = affordable(model, samples)
    seen = training.subset(np.sort(in_turns(model.encode(training), random)[: cap * 2 // 3 if test else cap]))
    return [seen, test.subset(np.sort(in_turns(model.encode(test), random)[: cap - len(seen)]))] if test else [seen]


def compare(
    model: Model, parts: list[Dataset], learned: Tensor, pool: list[Dataset], random: np.random.Generator
) -> Comparison:
    """`learned` is the features of the `subsets` in `parts`, and `pool` all that they learned from."""
    seen, unseen = parts[0], parts[1] if len(parts) > 1 else None
    readout = model.recipe.readout if isinstance(model.recipe.readout, Ridge) else Ridge(type="ridge")
    trainer = RidgeTrainer(model, readout.model_copy(update={"penalty": None}))
    truth = np.concatenate([model.encode(part) for part in parts])
    trainer.set_scales(truth[: len(seen)])
    rows = trainer.rows(seen, truth[: len(seen)])
    folds = np.repeat([NEVER, 0], [len(seen), len(unseen)]) if unseen else folds_for(truth, seen.clusters, model.seed)
    scored = unseen or (seen.subset(folds != NEVER) if len(np.unique(truth[folds != NEVER], axis=0)) > 1 else None)
    order = in_turns(truth[: len(seen)], random)

    def scores(x: Tensor, share: float) -> tuple[int, dict[str, Any]]:
        outputs = np.zeros((len(truth), len(model.classes)))
        for fold in np.unique(folds[folds != NEVER]):
            taught, held = order[folds[order] != fold], np.flatnonzero(folds == fold)
            taught = taught[: max(2, math.ceil(share * len(taught)))]
            outputs[held] = fold_outputs(trainer, [x], rows, taught, held, plain=True)
        return len(taught), Answers(scored or seen, truth[folds != NEVER], outputs[folds != NEVER]).scores()

    if not scored:
        return Comparison(len(seen), 0, {}, {})
    # Features that have seen every label would be judged unfairly without a test.
    forms = {"learned filters": learned} if unseen or not model.recipe.features_see_labels else {}
    twin = with_random_filters(model, pool)
    forms["random filters"] = torch.cat([twin.all_features(part) for part in parts])
    forms["raw pixels" if len(seen.shape) > 2 else "raw values"] = raw_values(model, parts)
    shares = [
        2.0**-halved for halved in range(CURVE_POINTS) if not halved or len(seen) >> halved >= 2 * len(model.classes)
    ]
    curves = {name: [scores(x, share) for share in reversed(shares)] for name, x in forms.items()}
    usual = (
        rows.labels.bincount(minlength=len(model.classes))
        if truth.ndim == 1
        else torch.from_numpy(truth[: len(seen)].mean(0))
    )
    constant = Answers(scored, truth[folds != NEVER], np.tile(usual.numpy(force=True), (len(scored), 1)))
    methods = {name: curve[-1][1] for name, curve in curves.items()}
    methods["the mean" if model.task == "regression" else "the majority"] = constant.scores()
    return Comparison(len(seen), len(unseen or ()), methods, curves)
