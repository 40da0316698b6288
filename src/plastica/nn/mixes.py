"""Networks whose features come in parts, which a readout may weigh in several ways.

A layer declares `parts`, the number of features in each by name, and `mixes`, candidate multipliers for those parts.
"""

import math
from itertools import accumulate
from typing import Any

from torch import nn

LEADING_SHARE = 0.85
"""Of the variance, for the layer that a mix favours."""


def parts_of(network: nn.Module, features: int) -> list[tuple[Any, slice]]:
    """Return the layers that have parts, each with its columns; or none, unless they make up all the features."""
    layers: list[Any] = [
        module for module in network.modules() if hasattr(module, "parts") and hasattr(module, "mixes")
    ]
    ends = [0, *accumulate(sum(layer.parts.values()) for layer in layers)]
    return list(zip(layers, map(slice, ends, ends[1:], strict=False), strict=True)) if ends[-1] == features else []


def mixes_of(network: nn.Module, features: int) -> tuple[list[int], list[list[list[float]]]]:
    """Return the parts' sizes, and the choices that a readout has: each layer's mix, then the layers' shares.

    A choice lists its options, the safest first, and an option has a multiplier for every part.
    """
    layers = [layer for layer, _ in parts_of(network, features)]
    owners = [(layer, name) for layer in layers for name in layer.parts]
    choices = [
        [[mix[name] if owner is layer else 1 for owner, name in owners] for mix in layer.mixes.values()]
        for layer in layers
    ]

    def favouring(leader: Any) -> list[float]:
        shares = {
            layer: LEADING_SHARE if layer is leader else (1 - LEADING_SHARE) / (len(layers) - 1) for layer in layers
        }
        shares = shares if leader else dict.fromkeys(layers, 1 / len(layers))
        return [math.sqrt(shares[owner] * features / sum(owner.parts.values())) for owner, _ in owners]

    choices += [list(map(favouring, [None, *layers]))] if len(layers) > 1 else []
    return [layer.parts[name] for layer, name in owners] or [features], choices
