"""From a recipe to a network."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from plastica.data.target import kind_of
from plastica.errors import InputError
from plastica.kernels import Shape
from plastica.nn import Branches, Network
from plastica.recipes import catalogue
from plastica.recipes.layers.base import Builder, Layer
from plastica.recipes.schema import Recipe
from plastica.recipes.sizing import sized


class Size(NamedTuple):
    """A network's outputs, and the multiplications and values that one sample takes, all counted as dense."""

    features: int
    products: int
    values: int


def network(
    recipe: str | os.PathLike[str],
    input_shape: Sequence[int],
    *,
    samples: int | None = None,
    seed: int = 0,
    settings: catalogue.Settings = (),
) -> Network:
    """Build a recipe's feature layers, untrained.

    Parameters
    ----------
    recipe : str or path
        A built-in recipe's name, or a TOML file.
    input_shape : sequence of int
        Of one sample: (channels, *grid).
    samples : int, optional
        The size of the data set, by which some recipes size themselves; by default a large one.
    seed : int, default 0
    settings : mapping, or iterable of str
        Changes to the recipe, such as ``{"learning.steps": 100}`` or ``["learning.steps=100"]``.

    Examples
    --------
    >>> net = plastica.network("paper-mnist", (1, 28, 28))
    >>> net(torch.randn(2, 1, 28, 28)).shape
    torch.Size([2, 8192])
    """
    shape = tuple(input_shape)
    return build(sized(catalogue.load(recipe, settings, kind_of(shape)), shape, samples), shape, seed)[0]


def build(recipe: Recipe, shape: Shape, seed: int) -> tuple[Network, Size]:
    """Return the network of a recipe with fixed sizes, and its size."""
    if members := catalogue.members(recipe):
        return side_by_side([build(member, shape, seed + place) for place, member in enumerate(members)])
    at = Builder(recipe, shape, seed)
    modules = _chain(enumerate(recipe.layers), at, shape)
    return Network(*modules, steps=recipe.learning.steps), Size(at.channels, at.products, at.values)


def side_by_side(members: list[tuple[Network, Size]]) -> tuple[Network, Size]:
    """Return an ensemble's members as parallel branches."""
    networks, sizes = zip(*members, strict=True)
    return Network(Branches(*networks)), Size(*map(sum, zip(*sizes, strict=True)))


def _chain(layers: Iterator[tuple[int, Layer]], at: Builder, shape: Shape) -> list[nn.Module]:
    """Return the modules of `layers`, ending flat. A side branch and all that follows it run in parallel."""
    modules: list[nn.Module] = []
    for place, layer in layers:
        before = at.channels, at.grid
        try:
            new = layer.build(at)
            at.reserve(0, values := at.channels * math.prod(at.grid))
        except InputError as error:
            raise InputError(f"layer {place} of the recipe, on samples of shape {shape}: {error}") from error
        if layer.side_branch and not (layer.may_end and place + 1 == len(at.recipe.layers)):
            at.channels, at.grid = before
            rest = Network(*_chain(layers, at, shape))
            at.channels += values
            return [*modules, Branches(Network(*new, nn.Flatten()), rest)]
        modules += new
    return modules + at.flatten()


@torch.no_grad()
def measure(network: Network, shape: Shape) -> Size:
    """Return the size of any network, from a pass over one blank sample."""
    calls: list[tuple[Any, int]] = []
    leaves = [module for module in network.modules() if not list(module.children())]
    hooks = [leaf.register_forward_hook(lambda module, _, y: calls.append((module, y.numel()))) for leaf in leaves]
    try:
        tensor = next(iter(network.state_dict().values()), torch.empty(0))
        features = network._features(torch.zeros(1, *shape, device=tensor.device)).shape[1]
    finally:
        for hook in hooks:
            hook.remove()
    weights = ((getattr(layer, "weight", None), values) for layer, values in calls)
    products = (values * w[0].numel() for w, values in weights if torch.is_tensor(w) and w.ndim)
    return Size(features, sum(products), sum(values for _, values in calls))
