"""A contact sheet of each layer's filters."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from torch import nn

from plastica.nn import CompetitiveConv, Whitening
from plastica.nn.supervised import Convolution
from plastica.training.model import Model

MOST_SHOWN = 144


def filter_sheet(model: Model) -> Figure | None:
    layers = [filters for filters in _filters(model.network) if filters.ndim == 4]
    if not layers:
        return None
    columns = min(3, len(layers))
    rows = math.ceil(len(layers) / columns)
    figure = Figure(figsize=(4 * columns, 4.2 * rows))
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.08 / rows, 0.05, 0.12)
    for number, filters in enumerate(layers, 1):
        shown = filters[:MOST_SHOWN]
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(mosaic(shown), interpolation="nearest")
        axes.set_title(f"convolution {number}: {len(shown)} of {len(filters)} filters", fontsize=10)
        axes.set_axis_off()
    return figure


def _filters(network: nn.Module) -> Iterator[np.ndarray]:
    """Each convolution's filters. A 1×1 layer behind a whitening is given as the patches that its units match."""
    for before, module in pairwise(network.modules()):
        if isinstance(module, CompetitiveConv | Convolution):
            filters = (module.filters if isinstance(module, CompetitiveConv) else module.weight).numpy(force=True)
            if isinstance(before, Whitening) and filters[0].size == len(before.weight):
                whitening = before.weight.numpy(force=True)
                patches = (
                    filters.reshape(len(filters), -1) @ np.linalg.pinv(whitening.reshape(len(whitening), -1), 1e-5).T
                )
                filters = patches.reshape(len(filters), *whitening.shape[1:])
            yield filters


def _coloured(filters: np.ndarray) -> np.ndarray:
    """(filters, height, width, 3) from 0 to 1, with zero as grey. More than three channels are summed in thirds."""
    if filters.shape[1] < 3:
        colours = filters.sum(1, keepdims=True).repeat(3, axis=1)
    else:
        colours = np.stack([third.sum(1) for third in np.array_split(filters, 3, axis=1)], axis=1)
    peaks = np.abs(colours).max(axis=(1, 2, 3), keepdims=True)
    return np.moveaxis(0.5 + 0.5 * colours / np.maximum(peaks, 1e-30), 1, -1)


def mosaic(filters: np.ndarray) -> np.ndarray:
    """(filters, channels, height, width) as one colour picture."""
    tiles = _coloured(filters)
    columns = math.ceil(math.sqrt(len(tiles)))
    rows = math.ceil(len(tiles) / columns)
    tiles = np.pad(tiles, [(0, rows * columns - len(tiles)), (0, 1), (0, 1), (0, 0)], constant_values=1)
    return tiles.reshape(rows, columns, *tiles.shape[1:]).swapaxes(1, 2).reshape(rows * tiles.shape[1], -1, 3)
