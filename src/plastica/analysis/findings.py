"""All that a report shows beyond the model itself. Every process of a job computes a part."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plastica import distributed
from plastica.analysis import units
from plastica.analysis.comparison import Comparison, affordable, compare, subsets
from plastica.analysis.evidence import evidence
from plastica.analysis.suggestions import suggest
from plastica.data import Dataset
from plastica.data.job import Job
from plastica.evaluation.ordering import stratified_order
from plastica.evaluation.predictions import Predictions
from plastica.model import Model
from plastica.progress import busy

MAX_MAPPED, MAX_EXPLAINED = 400, 12
ACTIVITY_SAMPLES, ACTIVITY_VALUES = 200, 2**22


class Findings(NamedTuple):
    predictions: Predictions | None
    suggested: tuple[Dataset, np.ndarray] | None
    """The samples to label next, and their outputs."""
    explained: Dataset
    mapped: Dataset
    comparison: Comparison
    coordinates: np.ndarray
    """Of the `mapped` samples in a plane. There are none if the features are too few or all alike."""
    pictures: dict[str, bytes]
    activity: list[units.Activity]
    won_patches: dict[int, np.ndarray]
    evidence: list[tuple[np.ndarray, np.ndarray]]
    """The map and the outputs of each `explained` sample."""


def study(
    model: Model, job: Job, predictions: Predictions | None, draw: Callable[[Model], dict[str, bytes]]
) -> Findings:
    """Measure the model on small subsets of its data. Another process may `draw` its pictures meanwhile."""
    sources, random = list(filter(None, [job.training, job.unlabelled])), np.random.default_rng(model.seed)
    training, largest, suggested = sources[0], max(sources, key=len), None

    def some(count: int, most: int) -> np.ndarray:
        return np.random.default_rng(model.seed).permutation(count)[:most]

    with busy("Preparing the report"):
        if job.unlabelled and training.required_labels().size == len(training):
            suggested = suggest(model, job.unlabelled, affordable(model, len(job.unlabelled)))
        parts = subsets(model, training, job.test, sum(map(len, sources)), random)
        learned, mapped = torch.cat([model.features(part) for part in parts]), some(len(parts[0]), MAX_MAPPED)
        samples = largest.samples[
            np.sort(
                some(
                    len(largest),
                    min(ACTIVITY_SAMPLES, affordable(model, 0) // 2, 1 + ACTIVITY_VALUES // math.prod(largest.shape)),
                )
            )
        ]
        explained = (shown := job.test or training).subset(
            stratified_order(model.targets(shown), np.random.default_rng(0))[:MAX_EXPLAINED]
        )
        maps = any(hasattr(layer, "evidence") for layer in model.network.modules())
        results = distributed.run_tasks(
            lambda: compare(model, parts, learned, sources, random),
            lambda: _coordinates(learned[mapped]),
            lambda: draw(model),
            lambda: units.activity(model, samples),
            lambda: units.won_patches(model, samples),
            lambda: (
                [pair for _, *batch in evidence(model, explained) for pair in zip(*batch, strict=True)] if maps else []
            ),
        )
    return Findings(predictions, suggested, explained, parts[0].subset(mapped), *results)


def _coordinates(features: Tensor) -> np.ndarray:
    """Return the t-SNE of the leading principal components."""
    x = features.cpu()
    x = (x - x.mean(0)) / (x.std(0) + 0.1 * x.std(0).mean() + 1e-12)
    if len(x) < 8 or not x.any():
        return np.empty((0, 2))
    from sklearn.manifold import TSNE

    values, vectors = torch.linalg.eigh((x @ x.T).double())
    components = (vectors * values.clamp_min(0).sqrt())[:, -30:].numpy()
    return TSNE(perplexity=min(20, len(x) / 4), max_iter=400, random_state=0).fit_transform(components).astype(float)
