"""The order of an array's axes: N samples, C channels, L length, and D, H, W for depth, height and width."""

from collections.abc import Callable

import numpy as np

from plastica.data.target import Target
from plastica.errors import InputError

LAYOUTS = ("NL", "NCL", "NLC", "NHW", "NCHW", "NHWC", "NDHW", "NCDHW", "NDHWC")
GRIDS = "L", "HW", "DHW"
COLOURS = 4
"""An axis of up to this many can be taken for channels."""


def arrange(array: np.ndarray, layout: str | None) -> np.ndarray:
    """Return a view of `array` as (samples, channels, *grid). Without a `layout`, the shape must leave no doubt."""
    layout = layout or _evident(array.shape)
    if layout not in LAYOUTS or len(layout) != array.ndim:
        raise InputError(
            f"the layout {layout} does not describe an array of shape {array.shape}; {_remedy(array.ndim)}"
        )
    return np.moveaxis(array, layout.index("C"), 1) if "C" in layout else array[:, None]


def arrange_like(array: np.ndarray, shape: tuple[int, ...], preferred: str | None) -> np.ndarray:
    """Return the reading of `array` that gives samples of `shape`."""
    layout = _fitting(array.shape, preferred, lambda own: own == shape)
    if layout := layout or _any_length(array.shape, shape, preferred):
        return arrange(array, layout)
    raise InputError(
        f"samples of shape {array.shape[1:]} are unlike those of the fit, {shape} with channels first; resize them"
    )


def _any_length(shape: tuple[int, ...], wanted: tuple[int, ...], preferred: str | None) -> str | None:
    return _fitting(shape, preferred, lambda own: len(wanted) == 2 and own[:-1] == wanted[:1])


def layout_for(shape: tuple[int, ...], target: Target) -> str:
    """Return the layout of an array in a file, where squares are grey pictures and cubes are volumes."""
    if target.size and (layout := _fitting(shape, target.layout, lambda own: own[1:] == target.size)):
        return layout
    if layout := _any_length(shape, (target.channels or 0, *(target.size or ())), target.layout):
        return layout
    if target.layout:
        arrange(np.broadcast_to(0, shape), target.layout)
        return target.layout
    if len(shape) in (3, 4) and len(set(shape[1:])) == 1 and shape[1] > COLOURS:
        return "NHW" if len(shape) == 3 else "NDHW"
    return _evident(shape)


def sample_axes(shape: tuple[int, ...], target: Target, notes: list[str], pages: bool = False) -> str:
    """Return the axes of one sample that does not name them, such as "HWC", and add a note where that is a guess.

    A short first or last axis is the channels. Of `pages` with three axes, the first never is.
    """
    if len(target.layout or "") == len(shape) + 1 and target.layout in LAYOUTS:
        return target.layout[1:]
    if len(shape) > 4:
        raise ValueError(f"its shape {shape} has more axes than a volume with channels")
    ends = (2,) if pages and len(shape) == 3 else (0, len(shape) - 1, 1)[: 2 + (len(shape) == 4)]
    short = min(ends, key=lambda axis: (shape[axis] != target.channels, shape[axis]))
    few = shape[short] * (4 if len(shape) == 2 else 2) < min(shape[:short] + shape[short + 1 :], default=0)
    few &= len(shape) == 2 or shape[short] <= (2 * COLOURS if short else COLOURS)
    if len(shape) == len(target.size or ()) or not (few or len(shape) == 4 or shape[short] == target.channels):
        axes = GRIDS[len(shape) - 1]
    else:
        axes = (grid := GRIDS[len(shape) - 2])[:short] + "C" + grid[short:]
    notes += [f"its axes are read as N{axes}; --layout overrides that"] * (len(shape) > 1 and not target.channels)
    return axes


def _fitting(shape: tuple[int, ...], preferred: str | None, suits: Callable[[tuple[int, ...]], bool]) -> str | None:
    layouts = (layout for layout in (preferred, *LAYOUTS) if layout and len(layout) == len(shape))
    return next((layout for layout in layouts if suits(arrange(np.broadcast_to(0, shape), layout).shape[1:])), None)


def _evident(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "NL"
    if len(shape) > 5:
        raise InputError(f"an array of shape {shape} has too many axes; give at most samples, channels and three more")
    grid = GRIDS[len(shape) - 3]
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
