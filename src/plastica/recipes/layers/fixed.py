"""The layers that learn nothing."""

from typing import Annotated, Literal

from pydantic import Field
from torch.nn import Module

from plastica import nn
from plastica.nn import supervised
from plastica.recipes.layers.base import Builder, Layer
from plastica.settings import Count, PerAxis, Positive


class MaxPool(Layer):
    type: Literal["max-pool"]
    size: Count
    stride: Count | None = None

    def build(self, at: Builder) -> list[Module]:
        at.pool(self.size, self.stride or self.size)
        return [nn.MaxPool(self.size, self.stride)]


class Smooth(Layer):
    type: Literal["smooth"]
    grid: PerAxis
    width: Positive = 0.4

    def build(self, at: Builder) -> list[Module]:
        at.grid = at.per_axis(self.grid)
        return [nn.GaussianPool(at.grid, self.width)]


class Tap(Smooth):
    side_branch = True
    type: Literal["tap"]  # type: ignore[assignment]


class GlobalPool(Layer):
    type: Literal["global-pool"]
    mean: bool = False

    def build(self, at: Builder) -> list[Module]:
        at.grid = ()
        return [supervised.GlobalPool(self.mean)]


class Rectify(Layer):
    type: Literal["rectify"]

    def build(self, at: Builder) -> list[Module]:
        at.channels *= 2
        return [nn.Rectify()]


class Triangle(Layer):
    type: Literal["triangle"]
    power: Positive = 1

    def build(self, at: Builder) -> list[Module]:
        return [nn.Triangle(self.power)]


class Spectrogram(Layer):
    type: Literal["spectrogram"]
    bands: Count = 32
    frames: Count = 32
    size: Annotated[int, Field(ge=8, le=4096)] | None = None

    def build(self, at: Builder) -> list[Module]:
        size = self.size or 256
        at.connect(size + 2, at.window(size, size // 4, size // 2), advance=False)
        at.grid = self.bands, self.frames
        return [nn.Spectrogram(self.bands, self.frames, size, at.recipe.input.rate)]
