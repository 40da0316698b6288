"""What the stages of one fit share."""

from dataclasses import dataclass, field

import numpy as np

from plastica.data import Dataset
from plastica.model import Model
from plastica.model.cache import FeatureCache
from plastica.training.checkpoints import Checkpoints
from plastica.training.readout import ReadoutTrainer
from plastica.training.weights import ClassWeight


@dataclass
class Context:
    """The data, the options and the passing state of a fit."""

    labelled: Dataset | None
    unlabelled: Dataset | None = None
    watched: Dataset | None = None
    """Test data, whose error goes into the curves. Nothing is learned from it."""
    class_weight: ClassWeight = None
    inherited: bool = False
    """Whether the features come from another run."""
    validated_fold: np.ndarray | None = None
    """A mask of the labelled samples that validation will take out of the readout again."""
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    trainer: ReadoutTrainer | None = None
    features: FeatureCache | None = None
    generators: dict[int, np.random.Generator] = field(default_factory=dict)

    @property
    def data(self) -> Dataset:
        """The labelled data, for the stages that need some."""
        assert self.labelled is not None
        return self.labelled

    @property
    def sources(self) -> list[Dataset]:
        """All that features may learn from."""
        return list(filter(None, [self.labelled, self.unlabelled]))

    def random(self, model: Model) -> np.random.Generator:
        """Return the model's generator, which goes on from stage to stage."""
        return self.generators.setdefault(model.seed, np.random.default_rng(model.seed))

    def readout(self, model: Model) -> ReadoutTrainer:
        """Return the trainer of the model's readout, which is made on first use."""
        self.trainer = self.trainer or ReadoutTrainer.for_data(model, self.data, self.class_weight)
        return self.trainer
