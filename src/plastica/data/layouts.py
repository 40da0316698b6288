"""The order of an array's axes: N samples, C channels, L length, and D, H, W for depth, height and width."""

import numpy as np

from plastica.errors import InputError

LAYOUTS = ("NL", "NCL", "NLC", "NHW", "NCHW", "NHWC", "NDHW", "NCDHW", "NDHWC")
COLOURS = 4
"""An axis of up to this many can be taken for channels."""


def arrange(array: np.ndarray, layout: str | None) -> np.ndarray:
    """A view of `array` as (samples, channels, *grid). Without a `layout`, the shape must leave no doubt."""
    layout = layout or _evident(array.shape)
    if layout not in LAYOUTS or len(layout) != array.ndim:
        raise InputError(f"layout={layout!r} does not describe an array of shape {array.shape}; {_remedy(array.ndim)}")
    return np.moveaxis(array, layout.index("C"), 1) if "C" in layout else array[:, None]


def arrange_like(array: np.ndarray, shape: tuple[int, ...], preferred: str | None) -> np.ndarray:
    """The reading of `array` that gives samples of `shape`."""
    for layout in filter(None, (preferred, *LAYOUTS)):
        if len(layout) == array.ndim and (view := arrange(array, layout)).shape[1:] == shape:
            return view
    raise InputError(
        f"samples of shape {array.shape[1:]} are unlike those of the fit, {shape} with channels first; resize them"
    )


def _evident(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "NL"
    if len(shape) > 5:
        raise InputError(f"an array of shape {shape} has too many axes; give at most samples, channels and three more")
    grid = ("L", "HW", "DHW")[len(shape) - 3]
    first, rest, last = shape[1], shape[2:], shape[-1]
    if len(shape) > 3 and last <= COLOURS < first:
        return f"N{grid}C"
    # Channels are few beside the grid's sides. Grey pictures and bare volumes, at any likely aspect, are not.
    if first <= COLOURS or first * (4 if len(shape) == 3 else 2) < min(rest):
        return f"NC{grid}"
    raise InputError(f"an array of shape {shape} can be read in more than one way; {_remedy(len(shape))}")


def _remedy(axes: int) -> str:
    fitting = " or ".join(f'layout="{layout}"' for layout in LAYOUTS if len(layout) == axes)
    return f"pass {fitting} (N samples, C channels, L length, D depth, H height, W width)"
