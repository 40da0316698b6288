"""Checks that the modules share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map, Shape, Window

type PerAxis = int | Sequence[int]
_trusted = ContextVar("trusted", default=False)


def per_axis(name: str, value: PerAxis, dims: int, least: int = 1) -> Shape:
    """One integer for each spatial axis."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * dims
    if len(values) != dims or min(values) < least:
        raise InputError(f"{name}={value} is not valid; give one integer of at least {least}, or {dims} of them")
    return values


def window_from(size: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis, dims: int | None) -> Window:
    """The number of spatial dimensions is `dims`, or else the length of `size`, or else 2."""
    if dims is None:
        dims = len(size) if isinstance(size, Sequence) else 2
    if dims not in (1, 2, 3):
        raise InputError(f"a layer cannot have {dims} spatial dimensions; use 1, 2 or 3")
    return Window(
        per_axis("kernel_size", size, dims),
        per_axis("stride", stride, dims),
        per_axis("padding", padding, dims, least=0),
        per_axis("dilation", dilation, dims),
    )


def check_fit(x: Map, channels: int, window: Window) -> None:
    """The kernels trust their shapes, so every layer checks first."""
    if torch.jit.is_tracing():
        return
    if len(x.shape) != 2 + len(window.size) or x.shape[1] != channels:
        axes = ("length", "height, width", "depth, height, width")[len(window.size) - 1]
        raise InputError(
            f"a batch of shape {tuple(x.shape)} does not fit this layer; "
            f"pass (samples, {channels}, {axes}), channels first"
        )
    window.output(tuple(x.shape[2:]))


@contextmanager
def trusted() -> Iterator[None]:
    """For batches of data that was checked before. Looking at their values would make a GPU wait in every step."""
    token = _trusted.set(True)
    try:
        yield
    finally:
        _trusted.reset(token)


def check_batch(x: Map, padded: bool = False) -> None:
    """One NaN would spread to every filter that it touches, so it is stopped at the door."""
    if not len(x):
        raise InputError("the batch is empty; pass at least one sample")
    if (_trusted.get() and isinstance(x, torch.Tensor) and not x.is_cpu) or kernels.backend(x).energy(x).isfinite():
        return
    if padded and isinstance(x, torch.Tensor) and x.ndim == 3:
        inside = torch.arange(x.shape[2], device=x.device) < kernels.reference.lengths(x)[:, None, None]
        if torch.where(inside, x, 0).square().sum().isfinite():
            return
    raise InputError("the batch holds NaN, infinite or overflowing values; remove or replace them")
