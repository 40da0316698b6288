"""What a layer's table does, and the state that it is built in."""

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import nn

from plastica.constraints import constrain
from plastica.errors import InputError
from plastica.kernels import Shape, Window
from plastica.memory import require
from plastica.nn import Conscience
from plastica.nn.arguments import per_axis
from plastica.settings import Table, as_constraint

if TYPE_CHECKING:
    from plastica.recipes.schema import Recipe

MAX_WEIGHTS = 2**29


class Layer(Table):
    """One entry of a recipe's `layers`."""

    backpropagates: ClassVar[bool] = False
    side_branch: ClassVar[bool] = False
    """Whether its output goes to the readout, while the next layer gets its input."""
    may_end: ClassVar[bool] = False
    """Whether a side branch that comes last gives all the features, and its input none."""

    @property
    def convolutions(self) -> int:
        """The competitive convolutions in it, which `learning.depth_decay` counts."""
        return 0

    @abstractmethod
    def build(self, at: Builder) -> list[nn.Module]:
        """Return the layer's modules, and move `at` to their output's shape."""


class Builder:
    """Follows the shape and the cost of a network as its layers are made."""

    def __init__(self, recipe: Recipe, shape: Shape, seed: int) -> None:
        self.recipe, self.channels, self.grid = recipe, shape[0], shape[1:]
        self.generator = torch.Generator().manual_seed(seed)
        self.weights = self.products = self.values = 0
        self.convolutions_left = sum(layer.convolutions for layer in recipe.layers)

    def per_axis(self, value: int | list[int]) -> Shape:
        return per_axis("size", value, len(self.grid), least=0)

    def window(self, size: int, stride: int = 1, padding: int = 0, dilation: int = 1) -> Window:
        return Window(*map(self.per_axis, (size, stride, padding, dilation)))  # type: ignore[arg-type]

    def pool(self, size: int, stride: int) -> None:
        self.grid = Window.pooling(self.per_axis(size), self.per_axis(stride)).output(self.grid)

    def connect(self, units: int, window: Window | None = None, advance: bool = True) -> None:
        """Count a convolution or a dense layer before it is made, and `advance` to its output's shape."""
        weights = units * self.channels * math.prod(window.size if window else ())
        grid = window.output(self.grid) if window else ()
        self.reserve(weights, units * math.prod(grid))
        self.products += weights * math.prod(grid)
        if advance:
            self.channels, self.grid = units, grid

    def reserve(self, weights: int, values: int) -> None:
        """Count weights, and values for one sample, and refuse a network that has too many."""
        self.weights += weights
        self.values += values
        if self.weights > MAX_WEIGHTS:
            raise InputError(f"{self.weights:,} weights are past the limit of {MAX_WEIGHTS:,}; use fewer units")
        require(12 * self.weights + 8 * self.values, "the network", "use fewer units, or smaller samples")

    def flatten(self) -> list[nn.Module]:
        modules: list[nn.Module] = [nn.Flatten()] if self.grid else []
        self.channels, self.grid = self.channels * math.prod(self.grid), ()
        return modules

    def constrained[Module: nn.Module](self, module: Module, setting: Any) -> Module:
        """Return a new `module` under its layer's constraint, or else the recipe's, from a start that trains."""
        constraint = as_constraint(setting or self.recipe.constraint)
        return constrain(module, constraint, reinitialise=True, generator=self.generator) if constraint else module

    def learning(self, layer: Any) -> dict[str, Any]:
        """Return the options of the next `CompetitiveConv`, which is part of `layer`."""
        learning = self.recipe.learning
        self.convolutions_left -= 1
        decay = learning.depth_decay**self.convolutions_left
        return {
            "rule": layer.rule or learning.rule,
            "rate": learning.rate * decay if layer.rate is None else layer.rate,
            "relative": learning.relative,
            "conscience": Conscience(
                learning.conscience, learning.conscience_strength, learning.conscience_rate * decay
            ),
            "generator": self.generator,
        }
