"""The one constraint on activations."""

from torch import Tensor, nn

from plastica.constraints.base import require


class Membrane(nn.Module):
    """An activation that keeps a potential from `low` to `high` millivolts, as a cell's membrane does.

    One unit of input or output stands for `unit` millivolts, so by default values are clipped to −2 and 1.
    """

    def __init__(self, low: float = -80.0, high: float = 40.0, unit: float = 40.0) -> None:
        super().__init__()
        self.low, self.high, self.unit = low, high, unit
        require(low < high and unit > 0, self, "keep low under high, and unit above 0")

    def extra_repr(self) -> str:
        return f"low={self.low}, high={self.high}, unit={self.unit}"

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(self.low / self.unit, self.high / self.unit)
