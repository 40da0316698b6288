"""From a recipe to a network."""

import math
import os
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from torch import nn

from plastica.data.target import kind_of
from plastica.errors import InputError
from plastica.kernels import Shape, Window
from plastica.kernels.bank import TAPS, UNITS
from plastica.nn import (
    Branches,
    CompetitiveConv,
    Conscience,
    GaussianPool,
    MaxPool,
    Network,
    Rectify,
    Spectrogram,
    Whitening,
    WinnersShareAll,
    WinnerTakesAll,
    WinTally,
)
from plastica.nn.supervised import GlobalPool
from plastica.recipes import catalogue, schema, supervised
from plastica.recipes.constraining import hold
from plastica.recipes.schema import Recipe
from plastica.recipes.shapes import Cursor
from plastica.recipes.sizing import dilations_for, sized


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
    return build(sized(catalogue.load(recipe, settings, kind_of(shape)), shape, samples), shape, seed)[0]


def build(recipe: Recipe, shape: Shape, seed: int) -> tuple[Network, Cursor]:
    """The network, and its size; the cursor's channels are the features."""
    if members := catalogue.members(recipe):
        return side_by_side([build(member, shape, seed + place) for place, member in enumerate(members)])
    at = Cursor(shape, seed)
    builder = _Builder(recipe, at)
    try:
        return Network(*builder.chain(recipe.layers), steps=recipe.learning.steps), at
    except InputError as error:
        raise InputError(f"layer {builder.place} of the recipe, on samples of shape {shape}: {error}") from error


def side_by_side(members: list[tuple[Network, Cursor]]) -> tuple[Network, Cursor]:
    """An ensemble's members as parallel branches."""
    at = Cursor((0,), 0)
    for name in "channels", "weights", "products", "values":
        setattr(at, name, sum(getattr(own, name) for _, own in members))
    return Network(Branches(*(network for network, _ in members))), at


class _Builder:
    """Makes each layer's modules."""

    def __init__(self, recipe: Recipe, at: Cursor) -> None:
        self.recipe, self.at, self.place = recipe, at, -1
        self.convolutions_left = sum(len(layer.kernels) for layer in recipe.layers if layer.type == "competitive")
        self.convolutions_left += sum(layer.type in ("graded", "tally") for layer in recipe.layers)

    def chain(self, layers: list[schema.Layer]) -> list[nn.Module]:
        """The modules of `layers`, ending flat. A tap and all that follows it are two branches."""
        at = self.at
        modules: list[nn.Module] = []
        for done, layer in enumerate(layers, 1):
            self.place += 1
            if isinstance(layer, schema.Tap):
                grid = at.each(layer.grid)
                tap, tapped = Network(GaussianPool(grid, layer.width), nn.Flatten()), at.channels * math.prod(grid)
                rest = Network(*self.chain(layers[done:]))
                at.channels += tapped
                at.reserve(0, tapped)
                return [*modules, Branches(tap, rest)]
            modules += self._modules(layer)
            at.reserve(0, at.channels * math.prod(at.grid))
        return modules + at.flatten()

    def _modules(self, layer: schema.Layer) -> list[nn.Module]:
        at, constraint = self.at, getattr(layer, "constraint", None) or self.recipe.constraint
        match layer:
            case schema.Competitive():
                return self._competitive(layer, constraint)
            case schema.MaxPool():
                at.pool(layer.size, layer.stride or layer.size)
                return [MaxPool(layer.size, layer.stride)]
            case schema.Whiten():
                return [self._whitening(layer)]
            case schema.Graded():
                conv = self._convolution(layer.units, 1, constraint, signed=True)
                at.channels, at.grid = 2 * layer.units, at.each(layer.grid)
                pool = GaussianPool(at.grid, layer.width, layer.span, root=True)
                return [conv, Rectify(layer.threshold, layer.power), pool]
            case schema.Smooth():
                at.grid = at.each(layer.grid)
                return [GaussianPool(at.grid, layer.width)]
            case schema.Tally():
                return [self._tally(layer, constraint)]
            case schema.Spectrogram():
                size = layer.size or 256
                at.connect(size + 2, Window((size,), (size // 4,), (size // 2,), (1,)), onward=False)
                at.grid = layer.bands, layer.frames
                return [Spectrogram(layer.bands, layer.frames, size, self.recipe.input.rate)]
            case schema.Rectify():
                at.channels *= 2
                return [Rectify()]
            case schema.GlobalPool():
                at.grid = ()
                return [GlobalPool(layer.mean)]
            case schema.Convolution():
                return supervised.convolution(at, layer, constraint)
            case schema.DenseBlock():
                return supervised.dense_block(at, layer, constraint)
            case schema.Dense():
                return supervised.dense(at, layer, constraint)
        raise AssertionError(layer)

    def _competitive(self, layer: schema.Competitive, constraint: str) -> list[nn.Module]:
        at, branches = self.at, [self._branch(layer, kernel, constraint) for kernel in layer.kernels]
        widest = at.window(max(layer.kernels), layer.stride, layer.padding, layer.dilation)
        at.channels, at.grid = layer.units * len(branches), widest.output(at.grid)
        if len(branches) == 1:
            return branches[0]
        joined = Branches(*[Network(*branch) for branch in branches])
        joined.margins(len(at.grid))
        return [joined]

    def _tally(self, layer: schema.Tally, constraint: str) -> WinTally:
        at, dilations = self.at, layer.dilations or dilations_for(self.at.grid[0])
        groups = 2 * len(dilations) * layer.groups
        at.reserve(groups * (at.channels + UNITS * TAPS), 0)
        at.products += groups * (at.channels + UNITS * TAPS) * at.grid[0]
        sizes = layer.groups, layer.subspace, layer.segments
        module = WinTally(at.channels, dilations, *sizes, layer.smoothed, **self._learning())
        hold(module.conv, constraint, at.generator)
        at.channels, at.grid = module.features, ()
        return module

    def _learning(self) -> dict[str, Any]:
        """The options of the next competitive layer."""
        learning = self.recipe.learning
        self.convolutions_left -= 1
        decay = learning.depth_decay**self.convolutions_left
        conscience = Conscience(learning.conscience, learning.conscience_strength, learning.conscience_rate * decay)
        return {
            "rate": learning.rate * decay,
            "relative": learning.relative,
            "conscience": conscience,
            "generator": self.at.generator,
        }

    def _whitening(self, layer: schema.Whiten) -> Whitening:
        at, size = self.at, self.at.each(layer.kernel)
        inputs, patch = at.channels, at.channels * math.prod(size)
        padding, components = tuple((side - 1) // 2 * layer.padded for side in size), layer.components or patch
        at.reserve(patch**2, 0)
        at.connect(layer.outputs or components, Window(size, at.each(layer.stride), padding, at.each(1)))
        return Whitening(
            inputs, components, size, layer.stride, padding, power=layer.power, floor=layer.floor, outputs=layer.outputs
        )

    def _convolution(self, units: int, kernel: int, constraint: str, **options: Any) -> CompetitiveConv:
        at = self.at
        at.connect(units, at.window(kernel, options.get("stride", 1), options.get("padding", 0)), onward=False)
        conv = CompetitiveConv(at.channels, units, at.each(kernel), **self._learning(), **options)
        hold(conv, constraint, at.generator)
        return conv

    def _branch(self, layer: schema.Competitive, kernel: int, constraint: str) -> list[nn.Module]:
        padding = max(0, layer.padding - layer.dilation * (max(layer.kernels) - kernel) // 2)
        options = {"stride": layer.stride, "padding": padding, "dilation": layer.dilation, "groups": layer.groups}
        conv = self._convolution(layer.units, kernel, constraint, **options)
        if layer.winners > 1:
            return [conv, WinnersShareAll(layer.winners, layer.groups)]
        return [conv, WinnerTakesAll(layer.groups)] if layer.winners else [conv]


def learners(recipe: Recipe, network: nn.Module) -> dict[int, list[Any]]:
    """By their places in the recipe, the modules of its whiten, graded and competitive layers."""
    modules = (module for module in network.modules() if isinstance(module, Whitening | CompetitiveConv))
    return {
        place: list(islice(modules, len(getattr(layer, "kernels", [1]))))
        for place, layer in enumerate(recipe.layers)
        if isinstance(layer, schema.Whiten | schema.Graded | schema.Competitive)
    }
