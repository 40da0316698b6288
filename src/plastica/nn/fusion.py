"""Walks through a network's modules, turning the runs that it knows into kernel calls."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.nn.activations import WinnerTakesAll
from plastica.nn.branches import Branches
from plastica.nn.competitive import CompetitiveConv
from plastica.nn.pooling import MaxPool

Lessons = list[tuple[Any, Any]]
"""Layers, each with the statistics that its `step` takes."""


def _stock(module: nn.Module | None, kind: type[nn.Module]) -> bool:
    """Whether `module` does just what a `kind` does: no forward of its own, and no hook that expects a call."""
    return (
        isinstance(module, kind)
        and type(module).forward is kind.forward
        and not (module._forward_hooks or module._forward_pre_hooks)
    )


def _unnested(modules: Iterable[nn.Module], learning: bool) -> Iterator[nn.Module]:
    for module in modules:
        hooked = module._forward_hooks or module._forward_pre_hooks
        chain = type(module).forward is nn.Sequential.forward or getattr(type(module).forward, "fuses", False)
        if isinstance(module, nn.Sequential) and chain and (learning or not hooked):
            yield from _unnested(module, learning)
        else:
            yield module


def _learns(module: nn.Module) -> bool:
    return any(isinstance(inner, CompetitiveConv) for inner in module.modules())


def run(modules: Iterable[nn.Module], x: Map, lessons: Lessons | None = None, output: bool = True) -> Map:
    """Pass `x` through `modules`. With `lessons`, every competitive layer adds its statistics there.

    Without `output` the walk stops at the last layer that learns, and what it returns means nothing.
    """
    queue = list(_unnested(modules, lessons is not None))
    while not output and queue and not _learns(queue[-1]):
        queue.pop()
    while queue:
        module = queue.pop(0)
        needed = output or bool(queue)
        if isinstance(module, CompetitiveConv):
            x = _convolve(module, queue, x, lessons, needed)
        elif isinstance(module, Branches) and (lessons is not None or _stock(module, Branches)):
            backend = kernels.backend(x)
            inputs = [backend.crop(x, margins) if any(margins) else x for margins in module.margins(len(x.shape) - 2)]
            maps = [run([branch], part, lessons, needed) for branch, part in zip(module, inputs, strict=True)]
            x = _concatenate(maps) if needed else x
        elif isinstance(module, MaxPool) and _stock(module, MaxPool):
            x = kernels.backend(x).max_pool(x, module._window(x))
        elif _stock(module, nn.Flatten) and (module.start_dim, module.end_dim) == (1, -1):
            x = kernels.backend(x).flatten(x)
        else:
            x = _call(module, x, lessons)
    return x


def _convolve(conv: CompetitiveConv, queue: list[nn.Module], x: Map, lessons: Lessons | None, needed: bool) -> Map:
    """A convolution, together with the winner-takes-all at the head of `queue` if there is one."""
    stock = _stock(conv, CompetitiveConv)
    if stock and queue and _stock(queue[0], WinnerTakesAll) and queue[0].groups == conv.groups:
        queue.pop(0)
        return conv._compete(x, lessons, activate=True)
    if lessons is not None:
        conv._compete(x, lessons, activate=False)
    if not needed:
        return x
    return conv._respond(x) if stock else conv(kernels.dense(x))


def _concatenate(maps: list[Map]) -> Map:
    if len({tuple(x.shape[2:]) for x in maps}) > 1:
        shapes = " and ".join(str(tuple(x.shape[2:])) for x in maps)
        raise InputError(f"branches give maps of {shapes}; give them the same stride and pooling")
    return kernels.backend(maps[0]).concatenate(maps)


def _call(module: nn.Module, x: Map, lessons: Lessons | None) -> Map:
    """Any other module. Competitive layers inside it learn from whatever it hands them."""
    if lessons is None:
        return module(kernels.dense(x))

    def listen(conv: Any, inputs: tuple[Any, ...]) -> None:
        conv._compete(inputs[0], lessons, activate=False)

    hooks = [
        inner.register_forward_pre_hook(listen) for inner in module.modules() if isinstance(inner, CompetitiveConv)
    ]
    try:
        return module(kernels.dense(x))
    finally:
        for hook in hooks:
            hook.remove()
