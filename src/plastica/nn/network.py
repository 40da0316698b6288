"""The container that learns, and that keeps winners as indices between its layers."""

import warnings
from collections.abc import Iterable
from functools import reduce
from itertools import cycle, islice
from operator import add
from typing import Any, Self

import torch
from torch import Tensor, nn

from plastica import distributed, kernels
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.nn.arguments import check_batch, full_precision
from plastica.nn.fusion import Walk
from plastica.nn.learners import apply_statistics, freezes, learners, learning_phases
from plastica.progress import track


class Network(nn.Sequential):
    """A `torch.nn.Sequential` whose layers learn without gradients, all in one forward pass.

    Any torch module may stand in it, and every `LocalLearner` is trained. A call never changes a weight. It runs on
    fused kernels, except under autograd, tracing or export, where it calls each module in turn.

    Parameters
    ----------
    *modules : torch.nn.Module
        The layers, in order.
    steps : int, optional
        The number of steps in each phase of `fit`; by default, one for each batch.

    Examples
    --------
    >>> net = Network(CompetitiveConv(1, 8, 3), WinnerTakesAll(), MaxPool(2), nn.Flatten())
    >>> net.fit(torch.randn(10, 16, 1, 8, 8))(torch.randn(2, 1, 8, 8)).shape
    torch.Size([2, 72])
    """

    fuses = True

    def __init__(self, *modules: nn.Module, steps: int | None = None) -> None:
        super().__init__(*modules)
        self.steps = steps

    @property
    def takes_padding(self) -> bool:
        """Whether signals may have any length, and be padded with NaN at their ends."""
        return bool(len(self) and getattr(self[0], "takes_padding", False))

    def forward(self, x: Tensor) -> Tensor:
        learning = getattr(x, "requires_grad", False) or any(weight.requires_grad for weight in self.parameters())
        if kernels.is_tracing() or (learning and torch.is_grad_enabled()):
            return super().forward(x)
        return kernels.dense(self._features(x))

    def learn(self, batch: Tensor) -> None:
        """Take one step with all layers at once. A whitening that is not yet frozen is first fitted to this batch."""
        for layer in learners(self):
            if freezes(layer) and not layer.frozen:
                self.step(self.statistics(batch, [layer]))
        self.step(self.statistics(batch))

    @torch.no_grad()
    @full_precision()
    def statistics(self, batch: Tensor, layers: Iterable[nn.Module] | None = None) -> list[tuple[Any, Any]]:
        """Return (layer, additive statistics) for `layers`, or for all that do not freeze. Nothing changes."""
        walk = Walk((layer for layer in learners(self) if not freezes(layer)) if layers is None else layers)
        walk.run(self, self._checked(batch), output=False)
        reached = [layer for layer, _ in walk.statistics]
        for layer in walk.learners.difference(reached):
            warnings.warn(f"a {type(layer).__name__} learns nothing: the module around it never calls it", stacklevel=1)
        return list(zip(reached, distributed.all_reduce_statistics([sums for _, sums in walk.statistics]), strict=True))

    @torch.no_grad()
    @full_precision()
    def step(self, statistics: Iterable[tuple[Any, Any]]) -> None:
        """Apply what `statistics` returned."""
        for layer, sums in statistics:
            apply_statistics(layer, sums)

    @torch.no_grad()
    def fit(self, batches: Iterable[Any], *, distinct: int | None = None, keep: bool = True) -> Self:
        """Run every unsupervised phase on `batches`, in order. Labels beside a batch are ignored.

        A network with no whitening learns from each batch in turn, until they run out or `steps` are done. One with
        whitening keeps up to `steps` batches, and goes through them again for each phase. If the batches repeat after
        `distinct` of them, a whitening sees no more than those. Without `keep`, every step takes a new batch.
        """
        stream = (batch[0] if isinstance(batch, list | tuple) else batch for batch in batches)
        phases = learning_phases(self)
        counts = {layer: getattr(layer, "batches", 16) for layer, *_ in phases if freezes(layer)}
        if not counts:
            for batch in track(islice(stream, self.steps), "Learning features", self.steps):
                self.learn(batch)
            return self
        counts = {layer: min(count, distinct or count) for layer, count in counts.items()}
        # Whatever comes before the first learner, such as the shrinking of large pictures, is done once.
        start = next(place for place, module in enumerate(self) if Walk(phases[0]).concerns(module))
        head, rest = Network(*list(self)[:start]), Network(*list(self)[start:])
        wanted = None if self.steps is None else max(self.steps, *counts.values())
        stream = (head(self._checked(batch)) if start else batch for batch in stream)
        if not (kept := list(islice(stream, wanted)) if keep else stream):
            raise InputError("there are no batches to learn from; pass at least one")
        for phase in track(phases, "Learning features", len(phases)):
            if (layer := phase[0]) in counts:
                parts = [sums for batch in islice(kept, counts[layer]) for _, sums in rest.statistics(batch, phase)]
                self.step([(layer, reduce(add, parts))] if parts else [])
            else:
                for batch in islice(cycle(kept) if keep and self.steps else kept, self.steps):
                    self.step(rest.statistics(batch, phase))
        return self

    @full_precision()
    def _features(self, x: Tensor, differentiable: bool = False) -> Map:
        """Return `forward`, with winners left as indices for a readout; or in a form to be differentiated once."""
        if kernels.is_tracing():
            return self(x)
        if differentiable:
            return Walk(differentiable=True).run(self, x)
        with torch.no_grad():
            return Walk().run(self, self._checked(x))

    def _checked(self, batch: Tensor) -> Tensor:
        """Return `batch` in the weights' number type, once it is known to be finite but for any padding."""
        weight = next(self.parameters(), None)
        batch = torch.as_tensor(batch, dtype=None if weight is None else weight.dtype)
        check_batch(batch, padded=self.takes_padding)
        return batch
