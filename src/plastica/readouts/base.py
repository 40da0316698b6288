"""The protocol of a readout that is solved from accumulated features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.constraints import Constraint
from plastica.settings import NONE, ConstraintSetting, Table


class Rows(NamedTuple):
    """Labelled samples, a row for each."""

    x: Tensor
    targets: Tensor
    weights: Tensor
    keys: Tensor
    """A random number, which the rows of one group share. Those with the smallest are the first to be held out."""

    @staticmethod
    def concatenate(parts: list[Rows]) -> Rows:
        return parts[0] if len(parts) == 1 else Rows(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, places: Tensor | slice) -> Rows:
        return Rows(*(column[places] for column in self))

    def target_matrix(self, outputs: int) -> Tensor:
        """Return the targets with a column for each output; classes become one-hot."""
        return (F.one_hot(self.targets, outputs) if self.targets.ndim == 1 else self.targets).float()


class Unlabelled(NamedTuple):
    """Samples without labels, whose features are computed on demand."""

    samples: int
    features: Callable[[np.ndarray], Iterator[Tensor]]
    """Yields those of the given rows, a batch at a time."""


@dataclass(frozen=True)
class LinearFit:
    """A solution, whose scores are gain · x @ weight + bias."""

    weight: Tensor
    bias: Tensor
    held_out: Rows
    """Some of the rows, with `x` replaced by the scores that each gets from a fit without its group."""
    penalty: float = 0.0
    gain: float = 1.0
    curve: list[dict[str, float]] = field(default_factory=list)
    self_training_rounds: int | None = None

    def scores(self, x: Tensor) -> Tensor:
        return self.gain * (x @ self.weight) + self.bias

    @property
    def squared_error(self) -> float:
        """The mean over the held-out rows."""
        rows = self.held_out
        errors = (rows.x - rows.target_matrix(len(self.bias))).square().sum(1)
        return float((errors @ rows.weights / rows.weights.sum()).nan_to_num(math.inf))


class Readout(ABC):
    """Takes labelled features in any number of parts, and solves for a linear map. A subclass needs only `solve`."""

    def __init__(self, settings: Any, features: int, outputs: int, seed: int = 0) -> None:
        self.settings, self.features, self.outputs, self.seed = settings, features, outputs, seed
        self.count = 0
        self.rows: list[Rows] = []
        self.parts, self.choices = [features], list[list[list[float]]]()
        """The sizes of the features' parts, and the ways to weigh them, as `nn.mixes.mixes_of` gives them."""

    def expect(self, samples: int, withdrawable: Tensor | None) -> bool:
        """Prepare for that many more samples, of which those with the keys `withdrawable` may be taken out again.

        Return whether each process may accumulate only its own. The readout then has `all_reduce`, `keep_on_main`.
        """
        return False

    def accumulate(self, rows: Rows) -> None:
        """Add rows. Their features may be overwritten."""
        self.rows.append(rows if rows.weights.all() else rows.take(rows.weights > 0))
        self.count += len(self.rows[-1].x)

    def withdraw(self, rows: Rows) -> None:
        """Take out whole groups that were added before."""
        self.rows = [part.take(~torch.isin(part.keys, rows.keys)) for part in self.rows]
        self.count -= int(rows.weights.count_nonzero())

    def add_classes(self, places: Tensor, outputs: int) -> None:
        """Grow to `outputs` classes, among which the old ones have these `places`."""
        self.rows, self.outputs = [part._replace(targets=places[part.targets]) for part in self.rows], outputs

    @abstractmethod
    def solve(self, unlabelled: Unlabelled | None = None, constraint: Constraint | None = None) -> LinearFit: ...

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "settings"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state, rows=[Rows(*part) for part in state["rows"]])


class ReadoutSettings(Table):
    """The keys that every `[readout]` table has."""

    class_weight: Literal["equal", "balanced"] = "equal"
    constraint: ConstraintSetting = NONE


class SolvedSettings(ReadoutSettings):
    """The `[readout]` table of a `Readout`."""

    @abstractmethod
    def create(self, features: int, outputs: int, seed: int) -> Readout: ...

    def costs(self, features: int, labelled: int, unlabelled: int) -> tuple[float, float, int]:
        """Return the values held at once, the multiplications, and the unlabelled samples that a fit will use."""
        return labelled * features, 0, 0
