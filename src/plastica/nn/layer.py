"""The base of the layers that have no weights."""

from torch import nn


class Layer(nn.Module):
    """A module that prints its settings."""

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={value}" for name, value in vars(self).items() if name[0] != "_" and name != "training"
        )
