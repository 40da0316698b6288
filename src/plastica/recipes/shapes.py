"""Follows the shape of the map through a network that is being built."""

import math

import torch
from torch import nn

from plastica.errors import InputError
from plastica.kernels import Shape, Window
from plastica.memory import require
from plastica.nn.arguments import per_axis

MOST_WEIGHTS = 2**29


class Cursor:
    """The shape that the next layer gets, and the generator of its weights."""

    def __init__(self, shape: Shape, seed: int) -> None:
        self.channels, self.grid = shape[0], shape[1:]
        self.generator = torch.Generator().manual_seed(seed)
        self.weights = self.products = self.values = 0
        """So far: the weights, and for one sample the multiplications and the values computed, all counted as dense."""

    def each(self, value: int | list[int]) -> Shape:
        return per_axis("size", value, len(self.grid), least=0)

    def window(self, size: int, stride: int = 1, padding: int = 0, dilation: int = 1) -> Window:
        return Window(self.each(size), self.each(stride), self.each(padding), self.each(dilation))

    def pool(self, size: int, stride: int) -> None:
        self.grid = Window.pooling(self.each(size), self.each(stride)).output(self.grid)

    def connect(self, units: int, window: Window | None = None, onward: bool = True) -> None:
        """Count a layer before it is made. Unless it is one of several branches, the shape moves `onward` past it."""
        weights = units * self.channels * math.prod(window.size if window else ())
        grid = window.output(self.grid) if window else ()
        self.reserve(weights, units * math.prod(grid))
        self.products += weights * math.prod(grid)
        if onward:
            self.channels, self.grid = units, grid

    def reserve(self, weights: int, values: int) -> None:
        self.weights += weights
        self.values += values
        if self.weights > MOST_WEIGHTS:
            raise InputError(f"{self.weights:,} weights are past the limit of {MOST_WEIGHTS:,}; use fewer units")
        require(12 * self.weights + 8 * self.values, "the network", "use fewer units, or smaller samples")

    def flatten(self) -> list[nn.Module]:
        modules: list[nn.Module] = [nn.Flatten()] if self.grid else []
        self.channels, self.grid = self.channels * math.prod(self.grid), ()
        return modules
