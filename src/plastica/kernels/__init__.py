"""Array operations behind one dispatch. `reference` defines them; `cpu` computes the same, faster."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

import torch

from plastica.kernels import cpu, reference
from plastica.kernels.sparse import Map, Sparse
from plastica.kernels.window import Shape, Smoothing, Window

__all__ = ["Map", "Shape", "Smoothing", "Sparse", "Window", "backend", "dense", "reference", "reference_only"]

_reference_only = ContextVar("reference_only", default=False)


@contextmanager
def reference_only() -> Iterator[None]:
    """Inside this block, this thread computes with plain PyTorch alone."""
    token = _reference_only.set(True)
    try:
        yield
    finally:
        _reference_only.reset(token)


def backend(x: Map) -> ModuleType:
    """The fastest back end that can take `x`."""
    if isinstance(x, Sparse):
        return cpu
    return cpu if x.is_cpu and x.dtype == torch.float32 and not _reference_only.get() else reference


def dense(x: Map) -> torch.Tensor:
    return x if isinstance(x, torch.Tensor) else cpu.to_dense(x)
