"""What a report has to compute. Every process of a job takes a part."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plastica import ranks
from plastica.data import Dataset
from plastica.data.job import Job
from plastica.progress import busy
from plastica.report.comparison import Comparison, affordable, compare, subsets
from plastica.report.suggestions import suggest
from plastica.training.model import Model

MOST_MAPPED = 400


class Findings(NamedTuple):
    comparison: Comparison
    mapped: Dataset
    places: np.ndarray
    """Of the `mapped` samples in a plane. There are none if the features are too few or all alike."""
    pictures: dict[str, bytes]
    wanted: tuple[Dataset, np.ndarray] | None
    """The samples to label next, and their outputs."""


def study(model: Model, training: Dataset, job: Job) -> Findings:
    pool, random, wanted = [training, *filter(None, [job.unlabelled])], np.random.default_rng(model.seed), None
    with busy("Preparing the report"):
        if job.unlabelled and training.required_labels().size == len(training):
            wanted = suggest(model, job.unlabelled, affordable(model, len(job.unlabelled)))
        parts = subsets(model, training, job.test, sum(map(len, pool)), random)
        learned = torch.cat([model.all_features(part) for part in parts])
        rows = np.random.default_rng(model.seed).permutation(len(parts[0]))[:MOST_MAPPED]
        comparison, places, pictures = ranks.dealt(
            lambda: compare(model, parts, learned, pool, random),
            lambda: _places(learned[rows]),
            lambda: _pictures(model),
        )
    return Findings(comparison, parts[0].subset(rows), places, pictures, wanted)


def _places(features: Tensor) -> np.ndarray:
    """t-SNE of the leading principal components."""
    x = features.cpu()
    x = (x - x.mean(0)) / (x.std(0) + 0.1 * x.std(0).mean() + 1e-12)
    if len(x) < 8 or not x.any():
        return np.empty((0, 2))
    from sklearn.manifold import TSNE

    values, vectors = torch.linalg.eigh((x @ x.T).double())
    components = (vectors * values.clamp_min(0).sqrt())[:, -30:].numpy()
    return TSNE(perplexity=min(20, len(x) / 4), max_iter=400, random_state=0).fit_transform(components).astype(float)


def _pictures(model: Model) -> dict[str, bytes]:
    """Only the process that draws them waits for matplotlib to load."""
    from plastica.report.charts import pictures

    return pictures(model)
