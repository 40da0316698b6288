"""Array operations behind one dispatch. `reference` defines them; `cpu` and `cuda` compute the same, faster."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType

import torch

from plastica.kernels import cpu, reference
from plastica.kernels.slots import Slots
from plastica.kernels.sparse import Sparse
from plastica.kernels.transfer import sent
from plastica.kernels.window import Shape, Smoothing, Window

__all__ = [
    "Map",
    "Shape",
    "Slots",
    "Smoothing",
    "Sparse",
    "Window",
    "backend",
    "dense",
    "reference",
    "reference_only",
    "sent",
    "with_triton",
]

type Map = torch.Tensor | Sparse | Slots
_choice = ContextVar("kernels", default="triton" if os.environ.get("PLASTICA_TRITON") == "1" else "proven")


@contextmanager
def _chosen(choice: str) -> Iterator[None]:
    token = _choice.set(choice)
    try:
        yield
    finally:
        _choice.reset(token)


def reference_only() -> AbstractContextManager[None]:
    """Inside this block, this thread computes with plain PyTorch alone."""
    return _chosen("reference")


def with_triton() -> AbstractContextManager[None]:
    """Inside this block, this thread computes on a GPU with the Triton kernels, as all do with PLASTICA_TRITON=1.

    They are not the default, since no real GPU has run them yet.
    """
    return _chosen("triton")


def backend(x: Map) -> ModuleType:
    """The fastest back end that can take `x`."""
    if isinstance(x, Sparse):
        return cpu
    if isinstance(x, torch.Tensor):
        if x.dtype != torch.float32 or _choice.get() == "reference":
            return reference
        if _choice.get() != "triton" or not (x.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"):
            return cpu if x.is_cpu else reference
    return import_module("plastica.kernels.cuda")


def dense(x: Map) -> torch.Tensor:
    return cpu.to_dense(x) if isinstance(x, Sparse) else x.to_dense()
