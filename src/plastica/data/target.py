"""What readers are asked for."""

from dataclasses import dataclass
from pathlib import Path

LARGE_SIDE, NARROWEST_LARGE = 64, 24
"""Pictures are large if a side is above the first, and neither is below the second."""


@dataclass(frozen=True)
class Target:
    """The form that samples are brought to. What is not given follows the data."""

    size: tuple[int, ...] | None = None
    """(height, width), or one or three sizes for signals and volumes."""
    longest_side: int = 512
    longest_picture_side: int | None = None
    """For pictures, in place of `longest_side`."""
    channels: int | None = None
    layout: str | None = None
    """The order of an array's axes. With "NLC", a CSV file is one recording, and not one in each row."""
    rate: int | None = None
    """Of sound, in hertz."""
    table: Path | None = None
    """The table of labels, which is no sample even if it lies among them."""
    stretch: bool = False
    """Whether pictures are resized whole, and never cropped. A size that is not given then makes voxels about cubic."""
    headings: tuple[str, ...] | None = None
    """The names of a recording's channels, which are then chosen and ordered by name."""
    sampling_rate: float | None = None
    """Of recordings that state one and are not sound, in hertz."""
    full_scale: int | None = None
    """The stored value that the run takes for 1. With 1, even 8- and 16-bit pictures keep their own values."""


def kind_of(shape: tuple[int, ...], rate: int | None = None) -> str:
    """Return "audio", "signals", "pictures", "large-pictures" or "volumes" for a sample's shape, channels first."""
    if len(shape) == 3 and max(shape[1:]) > LARGE_SIDE and min(shape[1:]) >= NARROWEST_LARGE:
        return "large-pictures"
    return "audio" if rate else {2: "signals", 4: "volumes"}.get(len(shape), "pictures")
