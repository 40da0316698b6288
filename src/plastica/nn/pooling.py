"""Pooling, for any number of spatial dimensions."""

from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map, Smoothing, Window
from plastica.nn.arguments import PerAxis, per_axis


class MaxPool(nn.Module):
    """Max pooling that rounds its size up, so that no cell is left out. `stride` defaults to `kernel_size`."""

    def __init__(self, kernel_size: PerAxis, stride: PerAxis | None = None) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}"

    def forward(self, x: Tensor) -> Tensor:
        return kernels.reference.max_pool(x, self._window(x))

    def _window(self, x: Map) -> Window:
        dims = len(x.shape) - 2
        window = Window.pooling(per_axis("kernel_size", self.kernel_size, dims), per_axis("stride", self.stride, dims))
        window.output(tuple(map(int, x.shape[2:])))
        return window


class GaussianPool(nn.Module):
    """Gaussian averages on a `grid` that is stretched over the input, whatever its size.

    `width` is the Gaussians' deviation in cells of the grid, and a `span` under 1 draws them towards the centre. With
    `root`, the output is the square root of the averages.
    """

    def __init__(self, grid: PerAxis, width: float = 0.5, span: float = 1.0, root: bool = False) -> None:
        super().__init__()
        if not (width > 0 and 0 <= span <= 1):
            raise InputError(f"width={width} with span={span} is not valid; keep width above 0, and span from 0 to 1")
        self.grid, self.width, self.span, self.root = grid, width, span, root

    def extra_repr(self) -> str:
        return f"grid={self.grid}, width={self.width}, span={self.span}, root={self.root}"

    def forward(self, x: Tensor) -> Tensor:
        return kernels.reference.smooth_pool(x, self._smoothing(x))

    def _smoothing(self, x: Map) -> Smoothing:
        return Smoothing(per_axis("grid", self.grid, len(x.shape) - 2), self.width, self.span, self.root)
