"""Turns a window into tables of offsets, so that no kernel knows how many dimensions there are."""

from functools import lru_cache

import numpy as np
import torch

from plastica.kernels.window import Shape, Window

SEGMENT_COLUMNS = 2048
"""The most filter columns in a segment of several taps."""


def channels_last(x: torch.Tensor) -> np.ndarray:
    """A view with the channels moved to the end."""
    return x.numpy(force=True).transpose(0, *range(2, x.ndim), 1)


def filter_rows(weight: torch.Tensor) -> np.ndarray:
    """Filters as rows in (*window, channel) order. For channels-last weights this is a view."""
    return np.ascontiguousarray(channels_last(weight)).reshape(len(weight), -1)


def as_weight(rows: np.ndarray, window: Window) -> torch.Tensor:
    """The inverse of `filter_rows`."""
    return torch.from_numpy(rows.reshape(len(rows), *window.size, -1)).movedim(-1, 1)


def _coordinates(counts: Shape, steps: Shape) -> np.ndarray:
    return np.indices(counts).reshape(len(counts), -1).T * steps


def patch_layout(x: torch.Tensor, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A dense batch as (values, corners, taps): value k of patch p of sample n is values[n, corners[p] + taps[k]]."""
    last = channels_last(x)
    interleaved = last.flags.c_contiguous
    if any(window.padding):
        sides = [(padding, padding) for padding in window.padding]
        last, interleaved = np.pad(last, [(0, 0), *sides, (0, 0)]), True
    values = np.ascontiguousarray(last if interleaved else x.numpy(force=True))
    return values.reshape(len(x), -1), *patch_offsets(x.shape[1], tuple(x.shape[2:]), window, interleaved)


@lru_cache(64)
def patch_offsets(channels: int, grid: Shape, window: Window, interleaved: bool) -> tuple[np.ndarray, np.ndarray]:
    padded = tuple(cells + 2 * padding for cells, padding in zip(grid, window.padding, strict=True))
    cell_step, channel_step = (channels, 1) if interleaved else (1, np.prod(padded))
    corners = np.ravel_multi_index(tuple(_coordinates(window.output(grid), window.stride).T), padded)
    taps = np.ravel_multi_index(tuple(_coordinates(window.size, window.dilation).T), padded)
    return corners * cell_step, (taps[:, None] * cell_step + np.arange(channels) * channel_step).ravel()


@lru_cache(64)
def window_cells(grid: Shape, window: Window) -> np.ndarray:
    """(positions, taps): the cells under the window. One past the last cell stands for any outside the grid."""
    cells = _coordinates(window.output(grid), window.stride)[:, None] + _coordinates(window.size, window.dilation)
    cells -= window.padding
    flat = np.ravel_multi_index(tuple(np.moveaxis(cells, -1, 0)), grid, mode="clip")
    return np.where(((cells >= 0) & (cells < grid)).all(-1), flat, np.prod(grid)).astype(np.int32)


@lru_cache(64)
def segments(channels: int, grid: Shape, window: Window) -> np.ndarray:
    """The patches of a sparse map as runs of neighbouring cells: (segments, positions, 3).

    Each entry holds the run's first cell, its end, and the shift that turns the index of a one in that run into its
    place in the segment's stretch of a filter row. Padding only shortens runs.
    """
    whole_lines = window.dilation[-1] == 1 and window.size[-1] * channels <= SEGMENT_COLUMNS
    span = window.size[-1] if whole_lines else 1
    corners = _coordinates(window.output(grid), window.stride) - window.padding
    first = _coordinates((*window.size[:-1], window.size[-1] // span), window.dilation)[:, None] + corners
    inside = ((first >= 0) & (first < grid))[..., :-1].all(-1)
    line = np.ravel_multi_index((*np.moveaxis(first[..., :-1], -1, 0), 0 * first[..., -1]), grid, mode="clip")
    begin, end = ((line + np.clip(first[..., -1] + offset, 0, grid[-1])) * inside for offset in (0, span))
    return np.stack([begin, end, -(line + first[..., -1]) * channels], axis=-1).astype(np.int32)
