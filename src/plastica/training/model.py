"""A whole predictor: input handling, feature layers and readout."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from plastica import kernels, ranks
from plastica.data import Dataset, Target
from plastica.data.signals import windows
from plastica.data.storage import slices
from plastica.errors import InputError
from plastica.kernels import Map, Shape
from plastica.nn import Network
from plastica.nn.supervised import Dropout
from plastica.progress import track, tracking
from plastica.readout.linear import Committee, LinearReadout
from plastica.readout.tasks import Task, answers, task_of
from plastica.recipes import catalogue
from plastica.recipes.builder import build, side_by_side
from plastica.recipes.constraining import hold
from plastica.recipes.constraint_names import NONE
from plastica.recipes.schema import Recipe
from plastica.recipes.shapes import Cursor
from plastica.training.draws import Draws
from plastica.training.inputs import Inputs, Stored

CELLS_PER_BATCH = 200_000
DEVICE_VALUES = 2**27
"""A batch on a GPU computes about this many values, and a few copies of them must fit there."""


class Model(nn.Module):
    """Everything that a run holds. `classes` names its outputs, and `notes` are the facts of its training."""

    opaque = False
    """Whether another runtime computes its answers, and its own layers are blank."""
    network: Network
    size: Cursor

    def __init__(
        self, recipe: Recipe, shape: Shape, classes: np.ndarray, seed: int, task: Task = "classification"
    ) -> None:
        super().__init__()
        self.recipe, self.classes, self.seed, self.task = recipe, classes, seed, task
        self.notes: dict[str, Any] = {}
        self.mirrored = recipe.input.mirror == "always"
        """Whether a sample's features are averaged with its mirror image's."""
        self.inherited = False
        """Whether its features came from another run."""
        self.layout: str | None = None
        """The order of axes that its arrays were said to have."""
        self.inputs = Inputs(recipe.input, shape)
        members = catalogue.members(recipe)
        self._members = [Model(member, shape, classes, seed + place) for place, member in enumerate(members)]
        parts = [(member.network, member.size) for member in self._members]
        self.network, size = side_by_side(parts) if members else build(recipe, self.inputs.output_shape, seed)
        self.inputs.any_length = self.network.takes_padding and recipe.input.normalise == "standardise"
        size.reserve(size.channels * len(classes), 0)
        self.size, self.width, self.products, self.values = size, size.channels, size.products, size.values
        self.readout: Any = Committee(member.readout for member in self._members) if members else self._new_readout()
        self.eval()

    def _new_readout(self) -> nn.Module:
        constraint = self.recipe.readout.constraint if len(self.classes) else NONE
        readout = LinearReadout(self.width, len(self.classes), gain=constraint != NONE)
        hold(readout, constraint, torch.Generator().manual_seed(self.seed))
        return readout

    def members(self) -> Iterator[Model]:
        """An ensemble's members, as models that share its weights. Their notes are among its own."""
        for member, notes in zip(
            self._members, self.notes.setdefault("members", [{} for _ in self._members]), strict=True
        ):
            member.inputs.to(self.device).load_state_dict(self.inputs.state_dict())
            member.inputs._kept, member.notes = self.inputs._kept, notes
            yield member

    @property
    def device(self) -> torch.device:
        return self.inputs.device

    @property
    def target(self) -> Target:
        """How to read files for this model."""
        return Target(
            size=self.inputs.shape[1:], channels=self.inputs.shape[0], layout=self.layout, rate=self.recipe.input.rate
        )

    def cut(self, data: Dataset) -> Dataset:
        """Long recordings as windows."""
        return windows(data, self.recipe.input.window, self.recipe.input.rate)

    def learning(self, random: np.random.Generator) -> nn.Module:
        """The network, ready for one step of backpropagation."""
        generator = torch.Generator(self.device).manual_seed(int(random.integers(2**63)) + ranks.rank())
        for module in self.network.train().modules():
            if isinstance(module, Dropout):
                module.generator = generator
        return self.network

    @property
    def batch(self) -> int:
        """The samples whose features all the processes compute at once."""
        if self.device.type == "cpu":
            return ranks.size() * min(1024, max(8, CELLS_PER_BATCH // math.prod(self.inputs.shape[1:])))
        return ranks.size() * min(4096, max(8, DEVICE_VALUES // max(self.values, math.prod(self.inputs.shape))))

    def batches(self, samples: int) -> list[slice]:
        return slices(samples, self.batch)

    def shared[Result](self, compute: Callable[[Stored], Result], data: Dataset, rows: np.ndarray) -> Result:
        """`compute` of one batch of `data`. Each process takes a share."""
        return ranks.by_rows(lambda own: compute(self.inputs.take(data, rows[own])), len(rows))

    def features(
        self, data: Dataset, description: str = "Computing features", rows: np.ndarray | None = None
    ) -> Iterator[tuple[slice, Map]]:
        """The features of `data`, or of those `rows` of it, in order and a batch at a time."""
        self.inputs.check(data)
        parts = self.batches(len(rows := np.arange(len(data)) if rows is None else rows))
        for part in track(parts, description, len(parts)):
            yield part, self.shared(self.features_of, data, rows[part])

    def all_features(self, data: Dataset) -> torch.Tensor:
        """(samples, features)"""
        features = torch.empty(len(data), self.width, device=self.device)
        for rows, part in self.features(data):
            features[rows] = kernels.dense(part)
        return features

    def features_of(self, samples: Stored, draws: Draws | None = None) -> Map:
        """The features of one batch. With `draws`, it gets the recipe's training crops and flips."""
        return self.views_of(samples, self.mirrored, draws)[-1]

    def views_of(self, samples: Stored, mirror: bool, draws: Draws | None = None) -> list[Map]:
        """The plain features, and with `mirror` also their average with the mirror image's."""
        views = [self.network._features(self.inputs(samples, draws))]
        if mirror:
            flipped = self.network._features(self.inputs(samples, draws, mirror=True))
            views.append(kernels.backend(flipped).average(views[0], flipped))
        return views

    @torch.no_grad()
    def probabilities(self, data: Dataset) -> np.ndarray:
        """(samples, classes). A regression gives its numbers."""
        if not len(self.classes):
            raise InputError("this run has features but no readout; give it one with `plastica fit --from RUN`")
        self.inputs.check(data)
        out, parts = np.empty((len(data), len(self.classes))), self.batches(len(data))
        for part in track(parts, "Predicting", len(parts)):
            out[part] = self.shared(self.probabilities_of, data, np.arange(part.start, part.stop)).numpy()
        return out

    def probabilities_of(self, samples: Stored) -> torch.Tensor:
        return answers(self.task, self.readout(self.features_of(samples)).cpu().double())

    def encode(self, data: Dataset) -> np.ndarray:
        """Each sample's place in `classes`, which match by name; or its row of labels or numbers."""
        labels = data.required_labels()
        if task_of(labels) != self.task or labels.shape[1:] not in ((), self.classes.shape):
            raise InputError(
                f"{data.source}: its labels, of shape {labels.shape}, "
                f"do not suit a {self.task} run with {len(self.classes)} outputs; "
                "give labels like those of the fit"
            )
        if labels.ndim > 1:
            return labels
        known = {key: place for place, name in enumerate(self.classes.tolist()) for key in (name, str(name))}
        names, inverse = np.unique(labels, return_inverse=True)
        places = [known.get(name, known.get(str(name))) for name in names.tolist()]
        if new := [repr(str(name)) for name, place in zip(names, places, strict=True) if place is None]:
            raise InputError(
                f"{data.source}: the training data had no class {', '.join(new):.200}; rename it, remove it, "
                "or fit again"
            )
        return np.array(places)[inverse]

    def watched_error(self, data: Dataset) -> float:
        """For a curve, in the middle of training."""
        with tracking(None):
            return 1 - self.eval().accuracy(data)

    def accuracy(self, data: Dataset) -> float:
        return float((self.encode(data) == self.probabilities(data).argmax(1)).mean())
