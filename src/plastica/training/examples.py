"""The few training samples from which a model learns what is familiar."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from plastica.data import Dataset
from plastica.evaluation.ordering import cumulative_count
from plastica.kernels import dense
from plastica.model import Model
from plastica.model.familiarity import Familiarity, watched_features

LABELLED, UNLABELLED = 300, 150


@dataclass
class Examples:
    """Those of each class with the smallest digests, so the order in which data comes makes no difference."""

    digests: list[int] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)
    features: Tensor = field(default_factory=lambda: torch.empty(0))

    def add(self, model: Model, data: Dataset) -> None:
        by_class = data.labels is not None and data.labels.ndim == 1
        names = np.char.add("class ", np.asarray(data.labels, str)) if by_class else np.full(len(data), "")
        np.minimum.at(groups := np.full(len(data), np.iinfo(np.int64).max), data.clusters, data.digests)
        digests, labels = np.array([*self.digests, *data.digests.tolist()]), np.array([*self.labels, *names.tolist()])
        quota = np.where(labels == "", UNLABELLED, -(-LABELLED // len(model.classes)))
        distinct, old = np.unique(digests, return_index=True)[1], len(self.digests)
        kept = np.sort(distinct[cumulative_count(labels[distinct]) < quota[distinct]])
        places, new = watched_features(model.width), kept[kept >= old] - old
        parts = [dense(x).cpu()[:, places] for _, x in model.feature_batches(data, new, None)] if len(new) else []
        self.features = torch.cat([self.features.cpu()[kept[kept < old]], *parts])
        self.digests, self.labels = digests[kept].tolist(), labels[kept].tolist()
        self.groups = np.array([*self.groups, *groups[data.clusters].tolist()])[kept].tolist()

    def fit(self, model: Model) -> Familiarity:
        order = np.argsort(self.digests)
        (familiarity := Familiarity(model.width, len(order))).fit(
            self.features.cpu()[order], np.array(self.groups)[order]
        )
        return familiarity.to(model.device)
