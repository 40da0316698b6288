"""What it takes to learn inside a `Network`, and how such layers are found and stepped."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from plastica import distributed
from plastica.constraints.layers import constrained_weights, unconstrained

METHODS = frozenset({"forward", "statistics", "step", "learn"})


class LocalLearner(Protocol):
    """A module that learns without gradients. A `Network` trains any that has these two methods.

    `statistics(x)` returns sums over the batch: a tensor, or a tuple, dictionary or dataclass of tensors. Sums from
    several processes are added, and `step(statistics)` then changes the weights in place. A learner with a `frozen`
    attribute is fitted only once, from the statistics of several batches, which must add up with `+`.

    Examples
    --------
    >>> class Centre(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.register_buffer("mean", torch.zeros(()))
    ...     def forward(self, x):
    ...         return x - self.mean
    ...     def statistics(self, x):
    ...         return x.sum(), x.numel()
    ...     def step(self, statistics):
    ...         self.mean.copy_(statistics[0] / statistics[1])
    >>> Network(Centre()).fit([torch.full((4, 1, 8), 3.0)])[0].mean
    tensor(3.)
    """

    def statistics(self, x: Tensor) -> Any: ...

    def step(self, statistics: Any) -> None: ...


@dataclass(frozen=True)
class Batch:
    """The statistics of a layer that has its own `learn`: its input itself."""

    x: Tensor

    def __add__(self, other: Batch) -> Batch:
        return Batch(torch.cat([self.x, other.x]))

    def with_rows(self, change: Callable[[np.ndarray], np.ndarray]) -> Batch:
        return Batch(torch.from_numpy(change(vars(self).setdefault("array", self.x.numpy(force=True)))).to(self.x))


def overridden(module: nn.Module) -> set[str]:
    """Return those of `METHODS` that a user has added to one of our classes or torch's, or has replaced."""
    kind = type(module)
    original = next(base for base in kind.__mro__ if base.__module__.startswith(("plastica.nn", "torch.nn.modules")))
    return {n for n in METHODS if getattr(kind, n, None) is not getattr(original, n, None) or n in vars(module)}


def learners(module: nn.Module) -> Iterator[Any]:
    """Yield the learners inside `module`, in order. A learner is responsible for its own children."""
    for child in module.children():
        container = isinstance(child, nn.Sequential) and overridden(child) <= {"forward"}
        methods = {name for name in METHODS if callable(getattr(child, name, None))}
        yield from (
            [child] if not container and ("learn" in methods or {"statistics", "step"} <= methods) else learners(child)
        )


def learning_phases(network: nn.Module) -> list[list[Any]]:
    """Group the learners by when they learn: each that freezes alone, and those between two such together."""
    phases: list[list[Any]] = [[]]
    for layer in dict.fromkeys(learners(network)):
        phases[-1:] = [phases[-1], [layer], []] if freezes(layer) else [[*phases[-1], layer]]
    return [phase for phase in phases if phase]


def freezes(layer: nn.Module) -> bool:
    """Return whether a learner is fitted only once."""
    return hasattr(layer, "frozen")


def _is_ours(layer: nn.Module) -> bool:
    return hasattr(layer, "_fused") or hasattr(layer, "fuses")


def statistics_of(layer: Any, x: Tensor) -> Any:
    """Return what `x` would teach a learner. One that defines only `learn`, or overrides it, is given `x` later."""
    own_learn = "learn" in overridden(layer) and (_is_ours(layer) or not hasattr(layer, "statistics"))
    with distributed.single_process():
        return Batch(x.clone()) if own_learn else layer.statistics(x)


def apply_statistics(layer: Any, statistics: Any) -> None:
    """Step a learner. Under a constraint, the step of a user's layer sees θ as its weight, so small changes add up."""
    if isinstance(statistics, Batch):
        with distributed.single_process():
            layer.learn(statistics.x)
    elif constrained_weights(layer) and not _is_ours(layer):
        with unconstrained(layer):
            layer.step(statistics)
    else:
        layer.step(statistics)
