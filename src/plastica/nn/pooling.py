"""Pooling, for any number of spatial dimensions."""

from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map, Smoothing, Window
from plastica.nn.arguments import PerAxis, per_axis
from plastica.nn.fusion import Walk
from plastica.nn.layer import Layer


class MaxPool(Layer):
    """Max pooling that rounds its size up, so that no cell is left out.

    Parameters
    ----------
    kernel_size : int or sequence of int
    stride : int or sequence of int, default `kernel_size`

    Examples
    --------
    >>> MaxPool(2)(torch.tensor([[[1.0, 3.0, 2.0]]]))
    tensor([[[3., 2.]]])
    """

    def __init__(self, kernel_size: PerAxis, stride: PerAxis | None = None) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride

    def forward(self, x: Tensor) -> Tensor:
        return kernels.reference.max_pool(x, self._window(x))

    def _fused(self, x: Map, walk: Walk, following: list[nn.Module]) -> Map:
        return kernels.backend(x).max_pool(x, self._window(x))

    def _window(self, x: Map) -> Window:
        dims = len(x.shape) - 2
        window = Window.pooling(per_axis("kernel_size", self.kernel_size, dims), per_axis("stride", self.stride, dims))
        window.output(tuple(map(int, x.shape[2:])))
        return window


class GaussianPool(Layer):
    """Gaussian averages on a grid that is stretched over the input, whatever its size.

    Parameters
    ----------
    grid : int or sequence of int
        The output's size.
    width : float, default 0.5
        The Gaussians' standard deviation, in cells of the grid.
    span : float, default 1
        Under 1, it draws the grid towards the centre.
    root : bool, default False
        Whether to take the square root of the averages.

    Examples
    --------
    >>> GaussianPool(2)(torch.rand(1, 3, 9, 20)).shape
    torch.Size([1, 3, 2, 2])
    """

    def __init__(self, grid: PerAxis, width: float = 0.5, span: float = 1.0, root: bool = False) -> None:
        super().__init__()
        if not (width > 0 and 0 <= span <= 1):
            raise InputError(f"width={width} with span={span} is not valid; keep width above 0, and span from 0 to 1")
        self.grid, self.width, self.span, self.root = grid, width, span, root

    def forward(self, x: Tensor) -> Tensor:
        return kernels.reference.smooth_pool(x, self._smoothing(x))

    def _fused(self, x: Map, walk: Walk, following: list[nn.Module]) -> Map:
        return kernels.backend(x).smooth_pool(kernels.dense(x), self._smoothing(x))

    def _smoothing(self, x: Map) -> Smoothing:
        return Smoothing(per_axis("grid", self.grid, len(x.shape) - 2), self.width, self.span, self.root)
