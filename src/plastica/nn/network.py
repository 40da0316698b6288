"""The container that learns, and that keeps winners as indices between its layers."""

from collections.abc import Iterable
from functools import reduce
from itertools import cycle, islice
from operator import add
from typing import Any

import torch
from torch import Tensor, nn

from plastica import kernels, ranks
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.nn import fusion
from plastica.nn.arguments import check_batch
from plastica.nn.competitive import CompetitiveConv
from plastica.nn.lessons import Lessons, stages
from plastica.nn.whitening import Whitening
from plastica.progress import track


class Network(nn.Sequential):
    """A `torch.nn.Sequential` whose competitive layers all learn in one forward pass.

    Any torch module may stand among them. A call runs on the fused kernels, except under autograd, tracing or export,
    where it calls each module in turn. `steps` is the length of each competitive stage of `fit`.
    """

    def __init__(self, *modules: nn.Module, steps: int | None = None) -> None:
        super().__init__(*modules)
        self.steps = steps

    @property
    def takes_padding(self) -> bool:
        """Whether signals may have any length, and be padded with NaN at their ends."""
        return bool(len(self) and getattr(self[0], "takes_padding", False))

    def forward(self, x: Tensor) -> Tensor:
        """The features of a batch. A call never changes a weight."""
        if self._needs_graph(x):
            return super().forward(x)
        return kernels.dense(self._features(x))

    forward.fuses = True  # type: ignore[attr-defined]

    def learn(self, batch: Tensor) -> None:
        """One competitive step, for all layers at once. A whitening that is not yet frozen is fitted to this batch."""
        for module in self.modules():
            if isinstance(module, Whitening) and not module.frozen:
                self.step(self.statistics(batch, [module]))
        self.step(self.statistics(batch))

    @torch.no_grad()
    def statistics(self, batch: Tensor, layers: Iterable[nn.Module] | None = None) -> list[tuple[Any, Any]]:
        """What `batch` would teach `layers`, or else every competitive layer, as (layer, additive statistics) pairs.

        Nothing changes until `step`.
        """
        if layers is None:
            layers = [module for module in self.modules() if isinstance(module, CompetitiveConv)]
        lessons = Lessons(layers)
        fusion.run(self, self._accept(batch), lessons, output=False)
        return list(zip([layer for layer, _ in lessons], ranks.pooled([own for _, own in lessons]), strict=True))

    def step(self, lessons: Iterable[tuple[Any, Any]]) -> None:
        for layer, statistics in lessons:
            layer.step(statistics)

    def fit(self, batches: Iterable[Any]) -> Network:
        """Every unsupervised stage, in order. Labels beside a batch are ignored.

        A network with no whitening learns from each batch in turn, until they run out or `steps` are done. One with
        whitening keeps up to `steps` batches, and goes through them again for each stage.
        """
        stream = (batch[0] if isinstance(batch, list | tuple) else batch for batch in batches)
        plan = stages(self)
        if not any(isinstance(stage[0], Whitening) for stage in plan):
            for batch in track(islice(stream, self.steps), "Learning features", self.steps):
                self.step(self.statistics(batch, *plan))
            return self
        # Whatever comes before the first stage, such as the shrinking of large pictures, is done once.
        start = next(place for place, module in enumerate(self) if stages(module))
        head, rest = list(self)[:start], Network(*list(self)[start:])
        wanted = None if self.steps is None else max(self.steps, *(getattr(stage[0], "batches", 0) for stage in plan))
        with torch.no_grad():
            kept = [
                kernels.dense(fusion.run(head, self._accept(batch), Lessons([]))) for batch in islice(stream, wanted)
            ]
        if not kept:
            raise InputError("there are no batches to learn from; pass at least one")
        for stage in track(plan, "Learning features", len(plan)):
            if isinstance(whitening := stage[0], Whitening):
                moments = (part for batch in kept[: whitening.batches] for _, part in rest.statistics(batch, stage))
                whitening.step(reduce(add, moments))
            else:
                for batch in islice(cycle(kept), len(kept) if self.steps is None else self.steps):
                    self.step(rest.statistics(batch, stage))
        return self

    @torch.no_grad()
    def _features(self, x: Tensor) -> Map:
        """`forward`, with winners left as indices for the readout."""
        return fusion.run(self, self._accept(x), Lessons([]))

    def _accept(self, batch: Tensor) -> Tensor:
        """`batch` in the weights' number type, once it is known to be finite but for any padding."""
        weight = next(self.parameters(), None)
        batch = torch.as_tensor(batch, dtype=None if weight is None else weight.dtype)
        check_batch(batch, padded=self.takes_padding)
        return batch

    def _needs_graph(self, x: Tensor) -> bool:
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return True
        wanted = getattr(x, "requires_grad", False) or any(weight.requires_grad for weight in self.parameters())
        return wanted and torch.is_grad_enabled()
