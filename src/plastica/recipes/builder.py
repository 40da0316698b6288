"""From a recipe to a network."""

import math
import os
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from plastica.errors import InputError
from plastica.kernels import Shape, Window
from plastica.nn import Branches, CompetitiveConv, Conscience, MaxPool, Network, WinnersShareAll, WinnerTakesAll
from plastica.recipes import catalogue, schema
from plastica.recipes.schema import Recipe

MOST_WEIGHTS = 2**29


def network(
    recipe: str | os.PathLike[str], input_shape: Sequence[int], *, seed: int = 0, settings: Iterable[str] = ()
) -> Network:
    """A recipe's feature layers, untrained, for samples of `input_shape`: (channels, *grid).

    `recipe` is a name or a TOML file, and `settings` are changes to it such as "learning.steps=100".
    """
    return build(catalogue.load(recipe, settings), tuple(input_shape), seed)[0]


def build(recipe: Recipe, shape: Shape, seed: int) -> tuple[Network, int]:
    """The network, and the number of features that it gives."""
    if not 2 <= len(shape) <= 4 or min(shape) < 1:
        raise InputError(f"samples cannot have the shape {shape}; give channels first, then 1, 2 or 3 sizes")
    builder = _Builder(recipe, shape, torch.Generator().manual_seed(seed))
    modules = []
    for number, layer in enumerate(recipe.layers):
        try:
            modules += builder.add(layer)
        except InputError as error:
            raise InputError(f"layer {number} of the recipe, on samples of shape {shape}: {error}") from error
    return Network(*modules, *builder.flatten(), steps=recipe.learning.steps), builder.channels


class _Builder:
    """Makes each layer's modules, and follows the shape of the map through them."""

    def __init__(self, recipe: Recipe, shape: Shape, generator: torch.Generator) -> None:
        self.learning, self.generator = recipe.learning, generator
        self.channels, self.grid = shape[0], shape[1:]
        self.convolutions_left = sum(len(layer.kernels) for layer in recipe.layers if layer.type == "competitive")
        self.weights = 0

    def add(self, layer: schema.Layer) -> list[nn.Module]:
        match layer:
            case schema.Competitive():
                return self._competitive(layer)
            case schema.MaxPool():
                self.grid = Window.pooling(self._each(layer.size), self._each(layer.stride or layer.size)).output(
                    self.grid
                )
                return [MaxPool(layer.size, layer.stride)]
            case schema.Convolution():
                kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(self.grid) - 1]
                window = self._window(layer.kernel, padding=layer.padding)
                self.grid = window.output(self.grid)
                return [self._lecun(kind, layer.units, window.size, padding=layer.padding), nn.ReLU()]
            case schema.Dense():
                return [*self.flatten(), self._lecun(nn.Linear, layer.units), nn.ReLU(), nn.Dropout(layer.dropout)]

    def flatten(self) -> list[nn.Module]:
        modules: list[nn.Module] = [nn.Flatten()] if self.grid else []
        self.channels, self.grid = self.channels * math.prod(self.grid), ()
        return modules

    def _each(self, value: int) -> Shape:
        return (value,) * len(self.grid)

    def _window(self, size: int, stride: int = 1, padding: int = 0, dilation: int = 1) -> Window:
        return Window(self._each(size), self._each(stride), self._each(padding), self._each(dilation))

    def _count(self, weights: int) -> None:
        self.weights += weights
        if self.weights > MOST_WEIGHTS:
            raise InputError(f"{self.weights:,} weights are past the limit of {MOST_WEIGHTS:,}; use fewer units")

    def _competitive(self, layer: schema.Competitive) -> list[nn.Module]:
        branches = [self._branch(layer, kernel) for kernel in layer.kernels]
        widest = self._window(max(layer.kernels), layer.stride, layer.padding, layer.dilation)
        self.channels, self.grid = layer.units * len(branches), widest.output(self.grid)
        if len(branches) == 1:
            return branches[0]
        joined = Branches(*[Network(*branch) for branch in branches])
        joined.margins(len(self.grid))
        return [joined]

    def _branch(self, layer: schema.Competitive, kernel: int) -> list[nn.Module]:
        self._count(layer.units * self.channels * kernel ** len(self.grid))
        self.convolutions_left -= 1
        learning, decay = self.learning, self.learning.depth_decay**self.convolutions_left
        conv = CompetitiveConv(
            self.channels,
            layer.units,
            self._each(kernel),
            layer.stride,
            max(0, layer.padding - layer.dilation * (max(layer.kernels) - kernel) // 2),
            layer.dilation,
            layer.groups,
            rate=learning.rate * decay,
            conscience=Conscience(learning.conscience, learning.conscience_strength, learning.conscience_rate * decay),
            generator=self.generator,
        )
        if layer.winners > 1:
            return [conv, WinnersShareAll(layer.winners, layer.groups)]
        return [conv, WinnerTakesAll(layer.groups)] if layer.winners else [conv]

    def _lecun(self, kind: type[nn.Module], units: int, *window: Shape, **options: int) -> nn.Module:
        """A layer for backpropagation, with LeCun normal weights from our generator."""
        self._count(units * self.channels * math.prod(*window or [()]))
        module = nn.utils.skip_init(kind, self.channels, units, *window, **options)
        nn.init.kaiming_normal_(module.weight, nonlinearity="linear", generator=self.generator)
        nn.init.zeros_(module.bias)
        self.channels = units
        return module
