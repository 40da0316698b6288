"""Where a convolution or a pooling looks, in any number of dimensions."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from plastica.errors import InputError

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """A sliding window. With `round_up`, a last window that overhangs the input counts too."""

    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    round_up: bool = False

    @classmethod
    def pooling(cls, size: Shape, stride: Shape) -> Window:
        return cls(size, stride, (0,) * len(size), (1,) * len(size), round_up=True)

    def __str__(self) -> str:
        return f"kernel_size={self.size}, stride={self.stride}, padding={self.padding}, dilation={self.dilation}"

    @property
    def extent(self) -> Shape:
        """The cells from the first tap to the last, along each axis."""
        return tuple(dilation * (size - 1) + 1 for size, dilation in zip(self.size, self.dilation, strict=True))

    @lru_cache(256)  # noqa: B019
    def output(self, grid: Shape) -> Shape:
        """The grid of positions that the window takes on an input `grid`."""
        positions = []
        for cells, extent, stride, padding in zip(grid, self.extent, self.stride, self.padding, strict=True):
            room = cells + 2 * padding - extent
            positions.append(
                min(-(-room // stride), (cells - 1) // stride) + 1 if self.round_up else room // stride + 1
            )
        if min(positions) < 1:
            raise InputError(
                f"a window of {self.extent} does not fit an input of {tuple(grid)}; "
                "use larger samples, or smaller kernels and pools"
            )
        return tuple(positions)


@dataclass(frozen=True)
class Smoothing:
    """Gaussian averages around the points of a `grid` that is stretched over the input, and their `root` if asked.

    `width` is the Gaussians' deviation in cells of the grid. A `span` under 1 draws the points towards the centre.
    """

    grid: Shape
    width: float
    span: float
    root: bool

    @lru_cache(64)  # noqa: B019
    def matrices(self, sizes: Shape) -> list[np.ndarray]:
        """For each axis, the (points, input cells) weights. They are cut off at 2.5 deviations, and sum to 1."""
        matrices = []
        for points, cells in zip(self.grid, sizes, strict=True):
            centres = (np.arange(points) + 0.5 - points / 2) * cells / points * self.span
            distance = (np.arange(cells) + 0.5 - cells / 2 - centres[:, None]) / max(self.width * cells / points, 0.25)
            weights = np.exp(-(distance**2) / 2) * (np.abs(distance) <= 2.5)
            matrices.append(weights / weights.sum(1, keepdims=True))
        return matrices
