"""Many small groups of competing 1-D filters, at many dilations."""

from typing import NamedTuple

from torch import Tensor

TAPS, UNITS = 9, 8
"""In a filter, and in a group."""
GROUPS = 8
"""In a block, whose features lie together as (part of the signal, tally, unit, group)."""
TALLIES = 3


class Bank(NamedTuple):
    """A group mixes the channels into one line, projects each patch of that line, and lets its filters compete."""

    bands: list[tuple[int, int]]
    """Each band's dilation, and 1 if it looks at differences. The bands share the groups equally, in whole blocks."""
    mixes: Tensor
    """(groups, channels)"""
    basis: Tensor
    """(groups, subspace, TAPS + 1); the last column is an offset."""
    filters: Tensor
    """(groups, UNITS, subspace)"""
    segments: int
    gain: float
    """On the segments' features."""
