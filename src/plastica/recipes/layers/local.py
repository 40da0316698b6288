"""The layers that learn without labels."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field
from torch.nn import Module

from plastica import nn
from plastica.kernels import Window
from plastica.kernels.bank import TAPS, UNITS
from plastica.recipes.layers.base import Builder, Layer
from plastica.settings import ConstraintSetting, Count, Natural, PerAxis, Positive, Rate, RuleSetting, Share


class Competing(Layer):
    """The keys of every layer that holds a `CompetitiveConv`."""

    rule: RuleSetting | None = None
    rate: Rate | None = None
    constraint: ConstraintSetting | None = None

    @property
    def convolutions(self) -> int:
        return 1

    def convolution(self, at: Builder, units: int, kernel: int, **options: Any) -> nn.CompetitiveConv:
        at.connect(units, at.window(kernel, options.get("stride", 1), options.get("padding", 0)), advance=False)
        layer = nn.CompetitiveConv(at.channels, units, at.per_axis(kernel), **at.learning(self), **options)
        return at.constrained(layer, self.constraint)


class Competitive(Competing):
    type: Literal["competitive"]
    units: Count
    kernels: Annotated[list[Count], Field(min_length=1)]
    stride: Count = 1
    padding: Natural = 0
    dilation: Count = 1
    groups: Count = 1
    winners: Natural = 1
    gradient: Share | None = None
    competition: Share | None = None

    @property
    def convolutions(self) -> int:
        return len(self.kernels)

    def build(self, at: Builder) -> list[Module]:
        branches = [self._branch(at, kernel) for kernel in self.kernels]
        widest = at.window(max(self.kernels), self.stride, self.padding, self.dilation)
        at.channels, at.grid = self.units * len(branches), widest.output(at.grid)
        if len(branches) == 1:
            return branches[0]
        joined = nn.Branches(*[nn.Network(*branch) for branch in branches])
        joined.margins(len(at.grid))
        return [joined]

    def _branch(self, at: Builder, kernel: int) -> list[Module]:
        padding = max(0, self.padding - self.dilation * (max(self.kernels) - kernel) // 2)
        options = {"stride": self.stride, "padding": padding, "dilation": self.dilation, "groups": self.groups}
        conv = self.convolution(at, self.units, kernel, **options)
        if self.winners > 1:
            return [conv, nn.WinnersShareAll(self.winners, self.groups)]
        return [conv, nn.WinnerTakesAll(self.groups)] if self.winners else [conv]


class Graded(Competing):
    type: Literal["graded"]
    units: Count
    grid: PerAxis
    threshold: Rate = 0
    power: Literal[1, 2] = 1
    width: Positive = 0.5
    span: Share = 1
    gradient: Share | None = None
    competition: Share | None = None

    def build(self, at: Builder) -> list[Module]:
        conv = self.convolution(at, self.units, 1, signed=True)
        at.channels, at.grid = 2 * self.units, at.per_axis(self.grid)
        return [
            conv,
            nn.Rectify(self.threshold, self.power),
            nn.GaussianPool(at.grid, self.width, self.span, root=True),
        ]


class Tally(Competing):
    type: Literal["tally"]
    groups: Annotated[int, Field(ge=8, multiple_of=8)] = 16
    dilations: Annotated[list[Annotated[int, Field(ge=1, le=2**20)]], Field(min_length=1, max_length=64)] | None = None
    subspace: Annotated[int, Field(ge=1, le=9)] = 6
    segments: Count = 3
    smoothed: bool = False

    def dilations_for(self, length: int) -> list[int]:
        """Return the layer's own dilations, or else powers of 1.5 until a filter spans the signal."""
        return self.dilations or sorted(
            {1} | {d for power in range(35) if (TAPS - 1) * (d := int(1.5**power)) < length}
        )

    def build(self, at: Builder) -> list[Module]:
        dilations = self.dilations_for(at.grid[0])
        weights = 2 * len(dilations) * self.groups * (at.channels + UNITS * TAPS)
        at.reserve(weights, 0)
        at.products += weights * at.grid[0]
        sizes = self.groups, self.subspace, self.segments
        module = nn.WinTally(at.channels, dilations, *sizes, self.smoothed, **at.learning(self))
        at.constrained(module.conv, self.constraint)
        at.channels, at.grid = module.features, ()
        return [module]


class Whiten(Layer):
    type: Literal["whiten"]
    components: Count | None = None
    outputs: Count | None = None
    kernel: PerAxis = 1
    stride: Count = 1
    padded: bool = False
    power: Share = 0.5
    floor: Rate = 0.1
    gradient: Share | None = None

    def build(self, at: Builder) -> list[Module]:
        inputs, size = at.channels, at.per_axis(self.kernel)
        patch, padding = inputs * math.prod(size), tuple((side - 1) // 2 * self.padded for side in size)
        at.reserve(patch**2, 0)
        components = self.components or patch
        at.connect(self.outputs or components, Window(size, at.per_axis(self.stride), padding, at.per_axis(1)))
        options: Any = {"power": self.power, "floor": self.floor, "outputs": self.outputs}
        return [nn.Whitening(inputs, components, size, self.stride, padding, **options)]


class Standardise(Layer):
    type: Literal["standardise"]

    def build(self, at: Builder) -> list[Module]:
        return [nn.Whitening(at.channels, 1, dims=len(at.grid), groups=at.channels)]
