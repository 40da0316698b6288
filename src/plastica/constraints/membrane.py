"""A bounded activation."""

from torch import Tensor, nn

from plastica.constraints.base import require


class Membrane(nn.Module):
    """An activation that clips its input to the range of a cell's membrane potential.

    Parameters
    ----------
    low : float, default=-80
        The lowest potential, in millivolts.
    high : float, default=40
        The highest potential, in millivolts.
    unit : float, default=40
        The millivolts that an input or output of 1 stands for.

    Examples
    --------
    >>> constraints.Membrane()(torch.tensor([-5.0, 0.0, 5.0]))
    tensor([-2.,  0.,  1.])
    """

    def __init__(self, low: float = -80.0, high: float = 40.0, unit: float = 40.0) -> None:
        super().__init__()
        self.low, self.high, self.unit = low, high, unit
        require(low < high and unit > 0, self, "keep low under high, and unit above 0")

    def extra_repr(self) -> str:
        return f"low={self.low}, high={self.high}, unit={self.unit}"

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(self.low / self.unit, self.high / self.unit)
