"""Checks that the modules share."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import torch

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map, Shape, Window

type PerAxis = int | Sequence[int]
_skipping = ContextVar("skip_finite_checks", default=False)


def per_axis(name: str, value: PerAxis, dims: int, least: int = 1) -> Shape:
    """Return `value` as one integer for each spatial axis."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * dims
    if len(values) != dims or min(values) < least:
        raise InputError(f"{name}={value} is not valid; give one integer of at least {least}, or {dims} of them")
    return values


def make_window(size: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis, dims: int | None) -> Window:
    """Return the window. Its number of dimensions is `dims`, or else the length of `size`, or else 2."""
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


def check_shape(x: Map, channels: int, window: Window) -> None:
    """Refuse a batch that does not fit a layer, since the kernels trust their shapes."""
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
def skip_finite_checks() -> Iterator[None]:
    """Skip `check_batch` on a GPU, which it would make wait, for data that was checked before."""
    with _skipping.set(True):
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn autocast off, which would change winners and hand the kernels number types that they do not take."""
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def check_batch(x: Map, padded: bool = False) -> None:
    """Refuse an empty batch, or one with NaN, which would spread to every filter that it touches."""
    if not len(x):
        raise InputError("the batch is empty; pass at least one sample")
    if (_skipping.get() and isinstance(x, torch.Tensor) and not x.is_cpu) or kernels.backend(x).energy(x).isfinite():
        return
    if padded and isinstance(x, torch.Tensor) and x.ndim == 3:
        inside = torch.arange(x.shape[2], device=x.device) < kernels.reference.lengths(x)[:, None, None]
        if torch.where(inside, x, 0).square().sum().isfinite():
            return
    raise InputError("the batch holds NaN, infinite or overflowing values; remove or replace them")
