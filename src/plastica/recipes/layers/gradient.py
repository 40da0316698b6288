"""The layers that learn by backpropagation."""

from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from plastica.constraints import Membrane
from plastica.nn import supervised
from plastica.recipes.layers.base import Builder, Layer
from plastica.settings import ConstraintSetting, Count, Fraction, Natural

BOTTLENECK = 4
"""A DenseNet layer's 1×1 convolution has this many times its growth in units."""


class Supervised(Layer):
    backpropagates = True
    constraint: ConstraintSetting | None = None


class Convolutional(Supervised):
    inhibited: bool = False

    def filters(self, at: Builder, units: int, kernel: int, padding: int, bias: bool) -> nn.Module:
        inputs, window = at.channels, at.window(kernel, padding=padding)
        at.connect(units, window)
        layer = supervised.Convolution(
            inputs, units, window.size, padding, bias=bias, inhibited=self.inhibited, generator=at.generator
        )
        return at.constrained(layer, self.constraint)


class Convolution(Convolutional):
    type: Literal["convolution"]
    units: Count
    kernel: Count
    padding: Natural = 0
    pool: Count = 1
    normalised: bool = False
    activation: Literal["relu", "membrane"] = "relu"

    def build(self, at: Builder) -> list[nn.Module]:
        modules = [self.filters(at, self.units, self.kernel, self.padding, bias=not self.normalised)]
        if self.pool > 1:
            at.pool(self.pool, self.pool)
            modules.append(supervised.Pool(self.pool))
        activation = Membrane(low=0, high=120) if self.activation == "membrane" else nn.ReLU(inplace=True)
        return [*modules, *[_norm(at)] * self.normalised, activation]


class DenseBlock(Convolutional):
    """DenseNet-B's layers (Huang et al. 2017), then the normalisation that whatever follows needs."""

    type: Literal["dense-block"]
    layers: Annotated[int, Field(ge=1, le=256)]
    growth: Count
    dropout: Fraction = 0

    def build(self, at: Builder) -> list[nn.Module]:
        modules: list[nn.Module] = []
        for _ in range(self.layers):
            channels, inner = at.channels, []
            for units, kernel in (BOTTLENECK * self.growth, 1), (self.growth, 3):
                inner += [_norm(at), nn.ReLU(inplace=True), self.filters(at, units, kernel, kernel // 2, bias=False)]
            modules.append(supervised.DenseLayer(*inner, supervised.Dropout(self.dropout)))
            at.channels += channels
        return [*modules, _norm(at), nn.ReLU(inplace=True)]


class Dense(Supervised):
    type: Literal["dense"]
    units: Count
    dropout: Fraction = 0

    def build(self, at: Builder) -> list[nn.Module]:
        modules, inputs = at.flatten(), at.channels
        at.connect(self.units)
        linear = nn.utils.skip_init(nn.Linear, inputs, self.units)
        nn.init.kaiming_normal_(linear.weight, nonlinearity="linear", generator=at.generator)
        nn.init.zeros_(linear.bias)
        return [*modules, at.constrained(linear, self.constraint), nn.ReLU(), supervised.Dropout(self.dropout)]


def _norm(at: Builder) -> nn.Module:
    return supervised.BatchNorm(at.channels, momentum=0.2)
