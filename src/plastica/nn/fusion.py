"""Walks through a network's modules, turning the runs that it knows into kernel calls."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.nn.activations import Rectify, WinnerTakesAll
from plastica.nn.arguments import check_fit
from plastica.nn.branches import Branches
from plastica.nn.competitive import CompetitiveConv
from plastica.nn.lessons import Lessons
from plastica.nn.pooling import GaussianPool, MaxPool
from plastica.nn.tally import WinTally
from plastica.nn.whitening import Whitening


def _hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _stock[Kind: nn.Module](module: nn.Module | None, kind: type[Kind]) -> TypeGuard[Kind]:
    """Whether `module` does just what a `kind` does: no forward of its own, and no hook that expects a call."""
    return isinstance(module, kind) and type(module).forward is kind.forward and not _hooked(module)


def _unnested(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        chain = type(module).forward is nn.Sequential.forward or getattr(type(module).forward, "fuses", False)
        if isinstance(module, nn.Sequential) and chain and not _hooked(module):
            yield from _unnested(module)
        else:
            yield module


def run(modules: Iterable[nn.Module], x: Map, lessons: Lessons, output: bool = True) -> Map:
    """Pass `x` through `modules`, gathering the statistics of the pupils of `lessons`.

    Without `output` the walk stops at the last pupil, and what it returns means nothing.
    """
    queue = list(_unnested(modules))
    while not output and queue and not lessons.concern(queue[-1]):
        queue.pop()
    while queue:
        module = queue.pop(0)
        needed, backend = output or bool(queue), kernels.backend(x)
        if _stock(module, CompetitiveConv):
            x = _convolve(module, queue, x, lessons, needed)
        elif _stock(module, Whitening):
            if module in lessons.pupils:
                lessons.append((module, module.statistics(kernels.dense(x))))
            x = module._respond(x) if needed else x
        elif _stock(module, WinTally):
            if lessons.concern(module):
                run(module.children(), module.sampled_patches(kernels.dense(x)), lessons, output=False)
            x = backend.tallies(kernels.dense(x), module.bank(x)) if needed else x
        elif _stock(module, Branches):
            inputs = [backend.crop(x, margins) if any(margins) else x for margins in module.margins(len(x.shape) - 2)]
            maps = [run([branch], part, lessons, needed) for branch, part in zip(module, inputs, strict=True)]
            x = _concatenate(maps) if needed else x
        elif _stock(module, MaxPool):
            x = backend.max_pool(x, module._window(x))
        elif _stock(module, GaussianPool):
            x = backend.smooth_pool(kernels.dense(x), module._smoothing(x))
        elif _stock(module, nn.Flatten) and (module.start_dim, module.end_dim) == (1, -1):
            x = backend.flatten(x)
        else:
            x = _call(module, x, lessons)
    return x


def _convolve(conv: CompetitiveConv, queue: list[nn.Module], x: Map, lessons: Lessons, needed: bool) -> Map:
    """A convolution, together with whatever it can absorb from the head of `queue`."""
    notes = lessons if conv in lessons.pupils else None
    activation = next(iter(queue), None)
    if _stock(activation, WinnerTakesAll) and activation.groups == conv.groups and not conv.signed:
        del queue[0]
        return conv._compete(x, notes, activate=True)
    if notes is not None:
        conv._compete(x, notes, activate=False)
    if not needed:
        return x
    return conv._respond(x) if (pooled := _graded(conv, queue, x)) is None else pooled


def _graded(conv: CompetitiveConv, queue: list[nn.Module], x: Map) -> Tensor | None:
    """The convolution with the rectification and the pooling that follow it, if they do."""
    activation, pool = (*queue, None, None)[:2]
    if not (_stock(activation, Rectify) and _stock(pool, GaussianPool) and conv.groups == 1 and isinstance(x, Tensor)):
        return None
    del queue[:2]
    check_fit(x, conv.in_channels, conv.window)
    shape = activation.threshold, activation.power
    return kernels.backend(x).rectified_pool(x, conv.filters, conv.window, *shape, pool._smoothing(x))


def _concatenate(maps: list[Map]) -> Map:
    if len({tuple(x.shape[2:]) for x in maps}) > 1:
        shapes = " and ".join(str(tuple(x.shape[2:])) for x in maps)
        raise InputError(f"branches give maps of {shapes}; give them the same stride and pooling")
    return kernels.backend(maps[0]).concatenate(maps)


def _call(module: nn.Module, x: Map, lessons: Lessons) -> Map:
    """Any other module, which gets a plain call. Pupils inside it learn from whatever it hands them."""

    def listen(pupil: Any, inputs: tuple[Tensor, ...]) -> None:
        lessons.append((pupil, pupil.statistics(inputs[0])))

    hooks = [inner.register_forward_pre_hook(listen) for inner in module.modules() if inner in lessons.pupils]
    try:
        return module(kernels.dense(x))
    finally:
        for hook in hooks:
            hook.remove()


def differentiable(modules: Iterable[nn.Module], x: Tensor) -> Tensor:
    """The plain calls, but with graded layers fused on a processor. It can be differentiated only once."""
    queue = list(_unnested(modules))
    while queue:
        module = queue.pop(0)
        if _stock(module, Branches):
            inputs = [kernels.reference.crop(x, margins) for margins in module.margins(x.ndim - 2)]
            x = torch.cat([differentiable([branch], part) for branch, part in zip(module, inputs, strict=True)], 1)
        elif _stock(module, CompetitiveConv) and x.is_cpu and (pooled := _graded(module, queue, x)) is not None:
            x = pooled
        else:
            x = module(x)
    return x
