"""One pass through a network's modules, on fused kernels wherever a module offers them.

A module may define any of these:

- `_fused(x, walk, following)` computes `forward` on a map that may be sparse. It may absorb modules by deleting them
  from the head of the list `following`, and if it is among `walk.learners`, it adds to `walk.statistics`.
- `_differentiable(x, walk, following)` does so under autograd.
- `feed_learners(x, walk)` runs `walk` over inner layers that its `forward` does not call.
"""

from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

from torch import Tensor, nn
from torch.nn.modules import module as torch_modules

from plastica import kernels
from plastica.kernels import Map
from plastica.nn.learners import overridden, statistics_of


def _hooked(module: nn.Module) -> bool:
    everywhere = torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks
    return bool(module._forward_hooks or module._forward_pre_hooks or everywhere)


def is_unchanged[Kind](module: Any, kind: type[Kind]) -> TypeGuard[Kind]:
    """Return whether `module` does just what a `kind` does: it overrides no method, and no hook expects a call."""
    return isinstance(module, nn.Module) and not (_hooked(module) or overridden(module)) and isinstance(module, kind)


class Walk:
    """Passes a map through modules, and collects the statistics of those in `learners` on the way."""

    def __init__(self, learners: Iterable[nn.Module] = (), differentiable: bool = False) -> None:
        self.learners, self.method = set(learners), "_differentiable" if differentiable else "_fused"
        self.statistics: list[tuple[Any, Any]] = []
        self.needs_output = True
        """Whether anything will read the output of the module that is running."""

    def concerns(self, module: nn.Module) -> bool:
        """Return whether one of the learners is in `module`."""
        return bool(self.learners) and not self.learners.isdisjoint(module.modules())

    def run(self, modules: Iterable[nn.Module], x: Map, output: bool = True) -> Map:
        """Return the modules' output. Without `output`, stop at the last learner, and return nothing of use."""
        queue = list(self._flattened(modules))
        while not output and queue and not self.concerns(queue[-1]):
            queue.pop()
        while queue:
            module: Any = queue.pop(0)
            if hasattr(module, "feed_learners") and module not in self.learners and self.concerns(module):
                module.feed_learners(kernels.dense(x), self)
                if not (output or queue):
                    break
            self.needs_output = output or bool(queue)
            if hasattr(module, self.method) and is_unchanged(module, nn.Module):
                x = getattr(module, self.method)(x, self, queue)
            elif (
                self.method == "_fused"
                and is_unchanged(module, nn.Flatten)
                and module.start_dim == -module.end_dim == 1
            ):
                x = kernels.backend(x).flatten(x)
            else:
                x = self._call(module, kernels.dense(x))
        return x

    def _flattened(self, modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
        for module in modules:
            chain = type(module).forward is nn.Sequential.forward or hasattr(module, "fuses")
            nested = chain and is_unchanged(module, nn.Sequential)
            yield from self._flattened(module) if nested else [module]  # type: ignore[arg-type]

    def _call(self, module: nn.Module, x: Tensor) -> Tensor:
        """Call any other module plainly. Learners inside it learn from whatever it hands them."""
        busy: list[nn.Module] = []

        def collect(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            # A layer's `statistics` may call the layer.
            if layer not in busy:
                busy.append(layer)
                self.statistics.append((layer, statistics_of(layer, inputs[0])))
                busy.remove(layer)

        hooks = [inner.register_forward_pre_hook(collect) for inner in module.modules() if inner in self.learners]
        try:
            return module(x)
        finally:
            for hook in hooks:
                hook.remove()
