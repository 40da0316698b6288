"""From a recipe to a network."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

from plastica.errors import InputError
from plastica.kernels import Shape, Window
from plastica.nn import (
    Branches,
    CompetitiveConv,
    Conscience,
    GaussianPool,
    MaxPool,
    Network,
    Rectify,
    Whitening,
    WinnersShareAll,
    WinnerTakesAll,
)
from plastica.nn.arguments import per_axis
from plastica.recipes import catalogue, schema
from plastica.recipes.schema import Recipe
from plastica.recipes.sizing import sized

MOST_WEIGHTS = 2**29


def network(
    recipe: str | os.PathLike[str],
    input_shape: Sequence[int],
    *,
    samples: int | None = None,
    seed: int = 0,
    settings: Iterable[str] = (),
) -> Network:
    """A recipe's feature layers, untrained, for samples of `input_shape`: (channels, *grid).

    `recipe` is a name or a TOML file, and `settings` are changes to it such as "learning.steps=100". Recipes that size
    themselves also look at `samples`, the size of the data set; without it they assume a large one.
    """
    shape = tuple(input_shape)
    return build(sized(catalogue.load(recipe, settings), shape, samples), shape, seed)[0]


def build(recipe: Recipe, shape: Shape, seed: int) -> tuple[Network, int]:
    """The network, and the number of features that it gives."""
    builder = _Builder(recipe, shape, torch.Generator().manual_seed(seed))
    try:
        return Network(*builder.chain(recipe.layers), steps=recipe.learning.steps), builder.channels
    except InputError as error:
        raise InputError(f"layer {builder.place} of the recipe, on samples of shape {shape}: {error}") from error


class _Builder:
    """Makes each layer's modules, and follows the shape of the map through them."""

    def __init__(self, recipe: Recipe, shape: Shape, generator: torch.Generator) -> None:
        self.learning, self.generator = recipe.learning, generator
        self.channels, self.grid = shape[0], shape[1:]
        self.convolutions_left = sum(len(layer.kernels) for layer in recipe.layers if layer.type == "competitive")
        self.convolutions_left += sum(layer.type == "graded" for layer in recipe.layers)
        self.weights, self.place = 0, -1

    def chain(self, layers: list[schema.Layer]) -> list[nn.Module]:
        """The modules of `layers`, ending flat. A tap and all that follows it are two branches."""
        modules: list[nn.Module] = []
        for done, layer in enumerate(layers, 1):
            self.place += 1
            if isinstance(layer, schema.Tap):
                grid = self._each(layer.grid)
                tap, tapped = Network(GaussianPool(grid, layer.width), nn.Flatten()), self.channels * math.prod(grid)
                rest = Network(*self.chain(layers[done:]))
                self.channels += tapped
                return [*modules, Branches(tap, rest)]
            modules += self._modules(layer)
        return modules + self._flatten()

    def _modules(self, layer: schema.Layer) -> list[nn.Module]:
        match layer:
            case schema.Competitive():
                return self._competitive(layer)
            case schema.MaxPool():
                window = Window.pooling(self._each(layer.size), self._each(layer.stride or layer.size))
                self.grid = window.output(self.grid)
                return [MaxPool(layer.size, layer.stride)]
            case schema.Whiten():
                return [self._whitening(layer)]
            case schema.Graded():
                conv = self._convolution(layer.units, 1, signed=True)
                self.channels, self.grid = 2 * layer.units, self._each(layer.grid)
                return [
                    conv,
                    Rectify(layer.threshold, layer.power),
                    GaussianPool(self.grid, layer.width, layer.span, root=True),
                ]
            case schema.Smooth():
                self.grid = self._each(layer.grid)
                return [GaussianPool(self.grid, layer.width)]
            case schema.Convolution():
                kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(self.grid) - 1]
                window = self._window(layer.kernel, padding=layer.padding)
                self.grid = window.output(self.grid)
                return [self._lecun(kind, layer.units, window.size, padding=layer.padding), nn.ReLU()]
            case schema.Dense():
                return [*self._flatten(), self._lecun(nn.Linear, layer.units), nn.ReLU(), nn.Dropout(layer.dropout)]
        raise AssertionError(layer)

    def _flatten(self) -> list[nn.Module]:
        modules: list[nn.Module] = [nn.Flatten()] if self.grid else []
        self.channels, self.grid = self.channels * math.prod(self.grid), ()
        return modules

    def _each(self, value: int | list[int]) -> Shape:
        return per_axis("size", value, len(self.grid), least=0)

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

    def _whitening(self, layer: schema.Whiten) -> Whitening:
        size = self._each(layer.kernel)
        self._count((self.channels * math.prod(size)) ** 2)
        padding = [(side - 1) // 2 * layer.padded for side in size]
        module = Whitening(self.channels, layer.components, size, 1, padding, power=layer.power, floor=layer.floor)
        self.channels, self.grid = layer.components, module.window.output(self.grid)
        return module

    def _convolution(self, units: int, kernel: int, **options: Any) -> CompetitiveConv:
        self._count(units * self.channels * kernel ** len(self.grid))
        self.convolutions_left -= 1
        learning, decay = self.learning, self.learning.depth_decay**self.convolutions_left
        return CompetitiveConv(
            self.channels,
            units,
            self._each(kernel),
            rate=learning.rate * decay,
            relative=learning.relative,
            conscience=Conscience(learning.conscience, learning.conscience_strength, learning.conscience_rate * decay),
            generator=self.generator,
            **options,
        )

    def _branch(self, layer: schema.Competitive, kernel: int) -> list[nn.Module]:
        padding = max(0, layer.padding - layer.dilation * (max(layer.kernels) - kernel) // 2)
        conv = self._convolution(
            layer.units, kernel, stride=layer.stride, padding=padding, dilation=layer.dilation, groups=layer.groups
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
