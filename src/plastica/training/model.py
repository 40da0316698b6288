"""A whole classifier: input handling, feature layers and readout."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from plastica import kernels
from plastica.data import Dataset, Target
from plastica.data.storage import slices
from plastica.errors import InputError
from plastica.kernels import Map, Shape
from plastica.progress import track, tracking
from plastica.readout.linear import Committee, LinearReadout
from plastica.recipes import catalogue
from plastica.recipes.builder import build
from plastica.recipes.constraining import hold
from plastica.recipes.constraint_names import NONE
from plastica.recipes.schema import Recipe
from plastica.training.inputs import Inputs

CELLS_PER_BATCH = 200_000


class Model(nn.Module):
    """Everything that a run holds. `notes` are the facts of its training, for people to read."""

    def __init__(self, recipe: Recipe, shape: Shape, classes: np.ndarray, seed: int) -> None:
        super().__init__()
        self.recipe, self.classes, self.seed = recipe, classes, seed
        self.notes: dict[str, Any] = {}
        self.mirrored = recipe.input.mirror == "always"
        """Whether a sample's features are averaged with its mirror image's."""
        self.layout: str | None = None
        """The order of axes that an estimator was told its arrays have."""
        self.inputs = Inputs(recipe.input, shape)
        self.network, self.width = build(recipe, self.inputs.output_shape, seed)
        self.readout: Any = self._new_readout()
        self.eval()

    def _new_readout(self) -> nn.Module:
        if self.recipe.members:
            members = enumerate(catalogue.members(self.recipe))
            shape = self.inputs.shape
            return Committee(Model(member, shape, self.classes, self.seed + place).readout for place, member in members)
        constraint = self.recipe.readout.constraint if len(self.classes) else NONE
        readout = LinearReadout(self.width, len(self.classes), gain=constraint != NONE)
        hold(readout, constraint, torch.Generator().manual_seed(self.seed))
        return readout

    def members(self) -> Iterator["Model"]:
        """An ensemble's members, as models that share its weights. Their notes are among its own."""
        notes = self.notes.setdefault("members", [{} for _ in self.recipe.members])
        for place, recipe in enumerate(catalogue.members(self.recipe)):
            member = Model(recipe, self.inputs.shape, self.classes, self.seed + place).to(self.device)
            member.inputs.load_state_dict(self.inputs.state_dict())
            member.network, member.readout = self.network[0][place], self.readout[place]  # type: ignore[index]
            member.notes = notes[place]
            yield member

    @property
    def device(self) -> torch.device:
        return self.inputs.mean.device

    @property
    def target(self) -> Target:
        """How to read pictures for this model."""
        return Target(size=self.inputs.shape[1:], channels=self.inputs.shape[0])

    def batches(self, samples: int) -> list[slice]:
        return slices(samples, min(1024, max(8, CELLS_PER_BATCH // math.prod(self.inputs.shape[1:]))))

    def features(
        self, data: Dataset, description: str = "Computing features", rows: np.ndarray | None = None
    ) -> Iterator[tuple[slice, Map]]:
        """The features of `data`, or of those `rows` of it, in order and a batch at a time."""
        self.inputs.check(data)
        parts = self.batches(len(data if rows is None else rows))
        for part in track(parts, description, len(parts)):
            yield part, self.features_of(data.samples[part if rows is None else rows[part]])

    def features_of(self, samples: np.ndarray, random: np.random.Generator | None = None) -> Map:
        """The features of one batch. With `random`, it gets the recipe's training crops and flips."""
        features = self.network._features(self.inputs(samples, random))
        if not self.mirrored:
            return features
        return kernels.backend(features).average(
            features, self.network._features(self.inputs(samples[..., ::-1], random))
        )

    @torch.no_grad()
    def probabilities(self, data: Dataset) -> np.ndarray:
        """(samples, classes)"""
        if not len(self.classes):
            raise InputError("this run has features but no readout; give it one with `plastica fit --from RUN`")
        self.inputs.check(data)
        parts = track(batches := self.batches(len(data)), "Predicting", len(batches))
        return torch.cat([self.probabilities_of(data.samples[part]) for part in parts]).numpy()

    def probabilities_of(self, samples: np.ndarray) -> torch.Tensor:
        return self.readout(self.features_of(samples)).cpu().double().softmax(1)

    def encode(self, data: Dataset) -> np.ndarray:
        """Each sample's place in `classes`. Classes match by name."""
        known = {key: place for place, name in enumerate(self.classes.tolist()) for key in (name, str(name))}
        names, inverse = np.unique(data.required_labels(), return_inverse=True)
        places = [known.get(name, known.get(str(name))) for name in names.tolist()]
        if None in places:
            raise InputError(
                f"{data.source}: the class {str(names[places.index(None)])!r} was not in the training data; "
                "rename it, remove it, or fit again"
            )
        return np.array(places)[inverse]

    def watched_error(self, data: Dataset) -> float:
        """For a curve, in the middle of training."""
        with tracking(None):
            return 1 - self.eval().accuracy(data)

    def accuracy(self, data: Dataset) -> float:
        return float((self.encode(data) == self.probabilities(data).argmax(1)).mean())
