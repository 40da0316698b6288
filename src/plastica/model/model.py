"""A whole predictor: preprocessing, feature layers and readout."""

import copy
import hashlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import distributed, kernels
from plastica.constraints import constrain
from plastica.data import Dataset, Target
from plastica.data.signals import windows
from plastica.data.storage import slices
from plastica.errors import InputError
from plastica.evaluation.predictions import Predictions
from plastica.kernels import Map, Shape
from plastica.model.augmentation import BatchRandom
from plastica.model.cache import MAX_VALUES, FeatureCache
from plastica.model.familiarity import Familiarity, trust
from plastica.model.history import History
from plastica.model.preprocessing import RANGES, Preprocessing, Stored
from plastica.nn import Network
from plastica.nn.arguments import full_precision
from plastica.nn.learners import learners
from plastica.progress import track
from plastica.readouts.linear import LinearReadout, MeanReadout
from plastica.recipes import catalogue
from plastica.recipes.builder import Size, build, measure, side_by_side
from plastica.recipes.layers import Whiten
from plastica.recipes.schema import Recipe
from plastica.serialization import describe
from plastica.settings import as_constraint
from plastica.tasks import Task

CELLS_PER_BATCH = 200_000
DEVICE_VALUES = 2**27
"""A batch on a GPU computes about this many values, and a few copies of them must fit there."""


class Model(nn.Module):
    """Everything that a run holds. Its layers are the recipe's, untrained, unless a `network` is given."""

    network: Network
    size: Size
    has_layers = True
    """False where another runtime predicts, and these layers are blank."""

    def __init__(self, recipe: Recipe, shape: Shape, task: Task, seed: int, network: Network | None = None) -> None:
        super().__init__()
        self.recipe, self.task, self.seed, self.history = recipe, task, seed, History()
        self.mirrored = recipe.input.mirror == "always"
        """Whether a sample's features are averaged with its mirror image's."""
        self.layout: str | None = None
        """The order of axes that its arrays were said to have."""
        self.inputs = Preprocessing(recipe.input, shape)
        self._members = [Model(each, shape, task, seed + place) for place, each in enumerate(catalogue.members(recipe))]
        parts = [(member.network, member.size) for member in self._members]
        self.network, self.size = side_by_side(parts) if parts else build(recipe, self.inputs.output_shape, seed)
        self._recipe_layers = describe(self.network)
        if network is not None:
            self.network = network.eval()
            self.size = self.size if self.follows_recipe else measure(network, self.inputs.output_shape)
        self.inputs.any_length = self.network.takes_padding and recipe.input.normalise == "standardise"
        self.readout: Any = MeanReadout(member.readout for member in self._members) if parts else self.new_readout()
        self.familiarity: Familiarity | None = None
        self._cache: FeatureCache | None = None
        self.eval()

    def new_readout(self) -> nn.Module:
        """Return a blank readout for the task."""
        constraint = as_constraint(self.recipe.readout.constraint) if len(self.classes) else None
        readout = LinearReadout(self.width, len(self.classes), gain=constraint is not None)
        generator = torch.Generator().manual_seed(self.seed)
        return constrain(readout, constraint, reinitialise=True, generator=generator) if constraint else readout

    def with_same_features(self, recipe: Recipe, task: Task, seed: int) -> Model:
        """Return a copy with a blank readout. Its layers compute as they will once saved and loaded."""
        network = copy.deepcopy(self.network)
        network.load_state_dict(network.state_dict())
        model = Model(recipe, self.inputs.shape, task, seed, network)
        model.inputs, model.layout = copy.deepcopy(self.inputs), self.layout
        model.mirrored = self.mirrored if recipe.input.mirror == "validate" else model.mirrored
        return model

    def member(self, place: int) -> Model:
        """Return one member of an ensemble, which shares its weights, its preprocessing and its history."""
        member, history = self._members[place], self.history
        history.members = history.members or [History() for _ in self._members]
        member.inputs.to(self.device).load_state_dict(self.inputs.state_dict())
        member.inputs._cache, member.history = self.inputs._cache, history.members[place]
        return member

    @property
    def classes(self) -> np.ndarray:
        """The names of the outputs. A run of features alone has none."""
        return self.task.classes

    @property
    def width(self) -> int:
        """The number of features."""
        return self.size.features

    @property
    def device(self) -> torch.device:
        return self.inputs.device

    @property
    def follows_recipe(self) -> bool:
        """Whether the recipe builds this very network, but for its weights."""
        return describe(self.network) == self._recipe_layers

    @property
    def target(self) -> Target:
        """How to read files for this model."""
        channels, *size = self.inputs.shape
        return Target(
            size=tuple(size),
            channels=channels,
            layout=self.layout,
            rate=self.recipe.input.rate,
            headings=self.inputs.headings,
            sampling_rate=self.inputs.sampling_rate,
            stretch=self.recipe.input.resize == "stretch",
            full_scale=self.inputs.full_scale,
        )

    @property
    def batch(self) -> int:
        """The number of samples whose features all the processes compute at once."""
        if self.device.type == "cpu":
            cells = math.prod(self.inputs.shape[1:])
            return distributed.world_size() * min(1024, max(CELLS_PER_BATCH // cells, min(8, 1 + 2**22 // cells)))
        values = max(self.size.values, math.prod(self.inputs.shape))
        return distributed.world_size() * min(4096, max(8, DEVICE_VALUES // values))

    def learners_by_layer(self) -> dict[int, list[Any]]:
        """Return the modules that learn locally, by their layer's place in the recipe."""
        if not self.follows_recipe:
            raise InputError("tuning and pruning need a recipe's own layers, and these differ; fit from a recipe")
        modules = learners(self.network)
        counts = {
            place: layer.convolutions or isinstance(layer, Whiten) for place, layer in enumerate(self.recipe.layers)
        }
        return {place: list(islice(modules, count)) for place, count in counts.items() if count}

    def features_digest(self) -> str:
        """Return a hash of the network's weights, and of its layers where they are not the recipe's."""
        layers = b"" if self.follows_recipe else json.dumps(describe(self.network), default=lambda _: None).encode()
        weights = (tensor.numpy(force=True).tobytes() for tensor in self.network.state_dict().values())
        return hashlib.sha256(layers + b"".join(weights)).hexdigest()[:16]

    def windows(self, data: Dataset) -> Dataset:
        """Return `data` with long recordings cut into windows."""
        return windows(data, self.recipe.input.window, self.recipe.input.rate)

    def targets(self, data: Dataset) -> np.ndarray:
        return self.task.encode(data.required_labels(), data.source)

    def views(self, samples: Stored, mirror: bool, random: BatchRandom | None = None) -> list[Map]:
        """Return one batch's features, and with `mirror` also their average with those of the mirror images."""
        graph = getattr(samples, "requires_grad", False) or kernels.is_tracing()
        plain = self.network._features(self.inputs(samples, random), graph)
        if not mirror:
            return [plain]
        flipped = self.network._features(self.inputs(samples, random, mirror=True), graph)
        return [plain, (kernels.reference if graph else kernels.backend(plain)).average(plain, flipped)]

    def batch_features(self, samples: Stored, random: BatchRandom | None = None) -> Map:
        """Return one batch's features. With `random`, it gets the recipe's training crops and flips."""
        return self.views(samples, self.mirrored, random)[-1]

    def from_features(self, features: Map, dtype: torch.dtype = torch.float64) -> Tensor:
        """Return the outputs, less sure where a sample is unfamiliar, with its novelty or 0 as one more column."""
        outputs = self.task.activation(self.readout(features).to("cpu", dtype))
        if self.familiarity is None:
            return F.pad(outputs, (0, 1))
        novelty = self.familiarity(kernels.dense(features)).to(outputs)[:, None]
        return torch.cat([self.task.soften(outputs, trust(novelty)), novelty], 1)

    def forward(self, samples: Tensor) -> Map | tuple[Tensor, Tensor]:
        """Return what an export gives for a tensor of `inputs.dtype`: the outputs and any novelty, or the features."""
        features = self.batch_features(samples.float() * (1 / RANGES.get(np.dtype(self.inputs.dtype), 1)))
        if not len(self.classes):
            return features
        outputs = self.from_features(features, torch.float32)
        return (outputs[:, :-1], outputs[:, -1]) if self.familiarity else outputs[:, :-1]

    def map_batches[Result](
        self, compute: Callable[[Stored], Result], data: Dataset, rows: np.ndarray | None, description: str | None
    ) -> Iterator[tuple[slice, Result]]:
        """Yield `compute` of `data`, or of those `rows`, a batch at a time. Each process takes a shard of each."""
        self.inputs.check(data)
        parts = slices(len(rows := np.arange(len(data)) if rows is None else rows), self.batch)
        for part in track(parts, description, len(parts)) if description else parts:
            batch = rows[part]
            yield part, distributed.map_shards(lambda local: compute(self.inputs.take(data, batch[local])), len(batch))  # noqa: B023

    @contextmanager
    def caching(self, cache: FeatureCache | None) -> Iterator[None]:
        """Inside this block, small data sets' features are kept in `cache`. They must not change once computed."""
        try:
            self._cache = cache
            yield
        finally:
            self._cache = None

    def view_batches(
        self, data: Dataset, rows: np.ndarray | None, mirror: bool, description: str | None = None
    ) -> Iterator[tuple[slice, list[Map]]]:
        """Yield the `views` of `data`, or of those `rows`, a batch at a time."""
        compute, cache, views = partial(self.views, mirror=mirror), self._cache, 1 + mirror
        if cache is not None and len(data) <= (room := MAX_VALUES // self.width // views):
            digests = data.digests[rows := np.arange(len(data)) if rows is None else rows]
            if not (missing := cache.missing(digests, views)).any() or len(cache) + missing.sum() <= room:
                for part, new in self.map_batches(compute, data, rows[missing], description) if missing.any() else ():
                    cache.store(digests[missing][part], new)
                return ((part, cache.batch(digests[part], views)) for part in slices(len(rows), self.batch))
        return self.map_batches(compute, data, rows, description)

    def feature_batches(
        self, data: Dataset, rows: np.ndarray | None = None, description: str | None = "Computing features"
    ) -> Iterator[tuple[slice, Map]]:
        return ((part, views[-1]) for part, views in self.view_batches(data, rows, self.mirrored, description))

    def features(self, data: Dataset) -> Tensor:
        """Return (samples, features)."""
        features = torch.empty(len(data), self.width, device=self.device)
        for rows, part in self.feature_batches(data):
            features[rows] = kernels.dense(part)
        return features

    def require_readout(self) -> None:
        if not len(self.classes):
            raise InputError("this run has features but no readout; give it one with `plastica fit --from RUN`")

    def batch_outputs(self, samples: Stored) -> Tensor:
        return self.from_features(self.batch_features(samples))

    @torch.no_grad()
    @full_precision()
    def outputs_and_novelty(self, data: Dataset) -> np.ndarray:
        """Return `outputs`, with each sample's novelty as one more column."""
        self.require_readout()
        if self._cache is None:
            batches = (part for _, part in self.map_batches(self.batch_outputs, data, None, "Predicting"))
        else:
            batches = (self.from_features(x) for _, x in self.feature_batches(data, None, "Predicting"))
        return np.concatenate([part.numpy() for part in batches])

    def outputs(self, data: Dataset) -> np.ndarray:
        """Return (samples, outputs): probabilities, or a regression's numbers."""
        return self.outputs_and_novelty(data)[:, :-1]

    def evaluate(self, data: Dataset) -> Predictions:
        self.targets(data)
        return Predictions.of(self.task, data, self.outputs(data))

    def accuracy(self, data: Dataset) -> float:
        return float((self.targets(data) == self.outputs(data).argmax(1)).mean())
