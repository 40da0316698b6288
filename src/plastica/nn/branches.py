"""Parallel branches, aligned on their centres."""

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map, Shape
from plastica.nn.competitive import CompetitiveConv
from plastica.nn.fusion import Walk


class Branches(nn.ModuleList):
    """Gives one input to every branch, and joins their outputs along the channels.

    Where branches begin with competitive convolutions of different sizes, the input of the narrower ones is cropped, so
    that all kernels at one output position have the same centre.

    Parameters
    ----------
    *branches : torch.nn.Module
        Give each its own activation, and each has its own winner.

    Examples
    --------
    >>> Branches(CompetitiveConv(1, 4, 5), CompetitiveConv(1, 2, 3))(torch.randn(1, 1, 8, 8)).shape
    torch.Size([1, 6, 4, 4])
    """

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, x: Tensor) -> Tensor:
        crops = self.margins(x.ndim - 2)
        return torch.cat([branch(kernels.reference.crop(x, crop)) for branch, crop in zip(self, crops, strict=True)], 1)

    def _fused(self, x: Map, walk: Walk, following: list[nn.Module]) -> Map:
        output, backend = walk.needs_output, kernels.reference if walk.method == "_differentiable" else None
        inputs = [
            (backend or kernels.backend(x)).crop(x, crop) if any(crop) else x for crop in self.margins(len(x.shape) - 2)
        ]
        maps = [walk.run([branch], part, output) for branch, part in zip(self, inputs, strict=True)]
        if output and len(grids := {str(tuple(each.shape[2:])) for each in maps}) > 1:
            raise InputError(f"branches give maps of {' and '.join(grids)}; give them the same stride and pooling")
        return (backend or kernels.backend(maps[0])).concatenate(maps) if output else x

    _differentiable = _fused

    def margins(self, dims: int) -> list[Shape]:
        """Return, for each branch, the cells that it drops from both ends of each axis."""
        shrinkage = [_shrinkage(branch, dims) for branch in self]
        most = [max(axis) for axis in zip(*shrinkage, strict=True)]
        excess = [[widest - own for widest, own in zip(most, branch, strict=True)] for branch in shrinkage]
        if any(cells % 2 for branch in excess for cells in branch):
            raise InputError("kernels of odd and even size have no common centre; give all branches one or the other")
        return [tuple(cells // 2 for cells in branch) for branch in excess]


def _shrinkage(branch: nn.Module, dims: int) -> Shape:
    """Return the cells that a branch's first convolution loses along each axis, before its stride."""
    while isinstance(branch, nn.Sequential) and len(branch):
        branch = branch[0]
    if not isinstance(branch, CompetitiveConv):
        return (0,) * dims
    window = branch.window
    return tuple(extent - 1 - 2 * padding for extent, padding in zip(window.extent, window.padding, strict=True))
