"""Each layer's filters, as pictures."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from PIL import Image
from torch import nn

from plastica.nn import CompetitiveConv, Whitening, WinTally
from plastica.nn.supervised import Convolution
from plastica.report.thumbnails import mosaic, thumbnail

MAX_SHOWN = 144


def shown(filters: np.ndarray) -> np.ndarray:
    return filters[: MAX_SHOWN if filters.ndim == 4 else MAX_SHOWN // 4]


def sheet(filters: np.ndarray) -> Image.Image:
    """Return a mosaic of filters, with zero as grey."""
    pooled = filters.shape[1] > 3 and filters.ndim > 3
    filters = (
        np.stack([third.sum(1) for third in np.array_split(shown(filters), 3, 1)], 1) if pooled else shown(filters)
    )
    return mosaic([thumbnail(each, signed=True) for each in filters], None if filters.ndim == 4 else 4)


def filters_of(network: nn.Module) -> Iterator[np.ndarray]:
    """Yield each convolution's filters. A 1×1 layer behind a whitening is given as the patches that its units match."""
    for before, module in pairwise(network.modules()):
        if isinstance(module, WinTally):
            yield module.taps().numpy(force=True)[:, None]
            return
        if isinstance(module, CompetitiveConv | Convolution):
            filters = (module.filters if isinstance(module, CompetitiveConv) else module.weight).numpy(force=True)
            if isinstance(before, Whitening) and filters[0].size == len(before.weight):
                whitening = before.weight.numpy(force=True)
                patches = (
                    filters.reshape(len(filters), -1) @ np.linalg.pinv(whitening.reshape(len(whitening), -1), 1e-5).T
                )
                filters = patches.reshape(len(filters), *whitening.shape[1:])
            yield filters
