"""Array operations behind one dispatch. `reference` defines them; `cpu` and `cuda` compute the same, faster."""

import os
from contextlib import AbstractContextManager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType

import torch

from plastica.kernels import cpu, reference
from plastica.kernels.slots import Slots
from plastica.kernels.sparse import Sparse
from plastica.kernels.transfer import to_device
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
    "is_tracing",
    "reference",
    "reference_only",
    "to_device",
    "with_triton",
]

type Map = torch.Tensor | Sparse | Slots
_choice = ContextVar("kernels", default="triton" if os.environ.get("PLASTICA_TRITON") == "1" else "proven")


def reference_only() -> AbstractContextManager[object]:
    """Inside this block, this thread computes with plain PyTorch alone."""
    return _choice.set("reference")


def with_triton() -> AbstractContextManager[object]:
    """Inside this block, this thread computes on a GPU with the Triton kernels, as all do with PLASTICA_TRITON=1.

    They are not the default, since no real GPU has run them yet.
    """
    return _choice.set("triton")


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


def is_tracing() -> bool:
    """Return whether torch is recording a graph, which no kernel of ours can be part of."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def dense(x: Map) -> torch.Tensor:
    return cpu.to_dense(x) if isinstance(x, Sparse) else x.to_dense()
