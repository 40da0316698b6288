"""The modules of the layers that learn by backpropagation."""

from torch import nn

from plastica.constraints import Membrane
from plastica.nn.supervised import Convolution, Dropout, Growth, Normalisation, Pool
from plastica.recipes import schema
from plastica.recipes.constraining import hold
from plastica.recipes.shapes import Cursor

BOTTLENECK = 4
"""A DenseNet layer's 1×1 convolution has this many times its growth in units."""


def convolution(at: Cursor, layer: schema.Convolution, constraint: str) -> list[nn.Module]:
    modules = [
        _filters(at, layer.units, layer.kernel, layer.padding, constraint, layer.inhibited, not layer.normalised)
    ]
    if layer.pool > 1:
        at.pool(layer.pool, layer.pool)
        modules.append(Pool(layer.pool))
    activation = Membrane(low=0, high=120) if layer.activation == "membrane" else nn.ReLU(inplace=True)
    return [*modules, *[_norm(at)] * layer.normalised, activation]


def dense_block(at: Cursor, layer: schema.DenseBlock, constraint: str) -> list[nn.Module]:
    """DenseNet-B's layers (Huang et al. 2017), then the normalisation that whatever follows needs."""
    modules: list[nn.Module] = []
    for _ in range(layer.layers):
        channels, inner = at.channels, []
        for units, kernel in (BOTTLENECK * layer.growth, 1), (layer.growth, 3):
            inner += [_norm(at), nn.ReLU(inplace=True)]
            inner += [_filters(at, units, kernel, kernel // 2, constraint, layer.inhibited, bias=False)]
        modules.append(Growth(*inner, Dropout(layer.dropout)))
        at.channels += channels
    return [*modules, _norm(at), nn.ReLU(inplace=True)]


def dense(at: Cursor, layer: schema.Dense, constraint: str) -> list[nn.Module]:
    modules = at.flatten()
    inputs = at.channels
    at.connect(layer.units)
    linear = nn.utils.skip_init(nn.Linear, inputs, layer.units)
    nn.init.kaiming_normal_(linear.weight, nonlinearity="linear", generator=at.generator)
    nn.init.zeros_(linear.bias)
    hold(linear, constraint, at.generator)
    return [*modules, linear, nn.ReLU(), Dropout(layer.dropout)]


def _filters(
    at: Cursor, units: int, kernel: int, padding: int, constraint: str, inhibited: bool, bias: bool
) -> nn.Module:
    inputs, window = at.channels, at.window(kernel, padding=padding)
    at.connect(units, window)
    module = Convolution(inputs, units, window.size, padding, bias=bias, inhibited=inhibited, generator=at.generator)
    hold(module, constraint, at.generator)
    return module


def _norm(at: Cursor) -> nn.Module:
    return Normalisation(at.channels, momentum=0.2)
