"""What readers are asked for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """The shape that samples are brought to. What is not given follows the data."""

    size: tuple[int, ...] | None = None
    """(height, width), or one or three sizes for signals and volumes."""
    longest_side: int = 512
    channels: int | None = None
    layout: str | None = None
    """The order of an array's axes."""
