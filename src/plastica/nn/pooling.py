"""Pooling, for any number of spatial dimensions."""

from torch import Tensor, nn

from plastica import kernels
from plastica.kernels import Map, Window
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
