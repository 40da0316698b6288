"""Many small groups of competing 1-D filters, at many dilations."""

from typing import NamedTuple

from torch import Tensor

TAPS, UNITS = 9, 8
"""In a filter, and in a group."""
GROUPS = 8
"""In a block, whose features lie together as (part of the signal, tally, unit, group)."""
TALLIES = 3


class Band(NamedTuple):
    """How some groups look at a signal."""

    dilation: int
    differenced: int
    """1 if they see the steps from one value to the next."""
    width: int
    """Of the moving average that comes first."""
    stride: int
    """Between the positions that are counted."""


class Bank(NamedTuple):
    """A group mixes the channels into one line, projects each patch of that line, and lets its filters compete."""

    bands: list[Band]
    """They share the groups equally, in whole blocks."""
    mixes: Tensor
    """(groups, channels)"""
    basis: Tensor
    """(groups, subspace, TAPS + 1); the last column is an offset."""
    filters: Tensor
    """(groups, UNITS, subspace)"""
    segments: int
    gain: float
    """On the segments' features."""
