"""The container that learns, and that keeps winners as indices between its layers."""

from collections.abc import Iterable, Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from plastica import kernels
from plastica.kernels import Map
from plastica.nn import fusion
from plastica.nn.arguments import check_batch


class Network(nn.Sequential):
    """A `torch.nn.Sequential` whose competitive layers all learn in one forward pass.

    Any torch module may stand among them. A call runs on the fused kernels, except under autograd, tracing or export,
    where it calls each module in turn. `steps` is the most learning steps that `fit` takes.
    """

    def __init__(self, *modules: nn.Module, steps: int | None = None) -> None:
        super().__init__(*modules)
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        """The features of a batch. A call never changes a weight."""
        if self._needs_graph(x):
            return super().forward(x)
        return kernels.dense(self._features(x))

    forward.fuses = True  # type: ignore[attr-defined]

    def learn(self, batch: Tensor) -> None:
        """One competitive step, for all layers at once."""
        self.step(self.statistics(batch))

    @torch.no_grad()
    def statistics(self, batch: Tensor) -> fusion.Lessons:
        """What `batch` would teach, as (layer, additive statistics) pairs. Nothing changes until `step`."""
        lessons: fusion.Lessons = []
        fusion.run(self, self._accept(batch), lessons, output=False)
        return lessons

    def step(self, lessons: fusion.Lessons) -> None:
        for layer, statistics in lessons:
            layer.step(statistics)

    def fit(self, batches: Iterable[Tensor | Sequence[Tensor]]) -> "Network":
        """Learn from each batch in turn, until they run out or `steps` are done. Labels beside a batch are ignored."""
        for batch in islice(batches, self.steps):
            self.learn(batch[0] if isinstance(batch, Sequence) else batch)
        return self

    @torch.no_grad()
    def _features(self, x: Tensor) -> Map:
        """`forward`, with winners left as indices for the readout."""
        return fusion.run(self, self._accept(x))

    def _accept(self, batch: Tensor) -> Tensor:
        """`batch` in the weights' number type, once it is known to be finite."""
        weight = next(self.parameters(), None)
        batch = torch.as_tensor(batch, dtype=None if weight is None else weight.dtype)
        check_batch(batch)
        return batch

    def _needs_graph(self, x: Tensor) -> bool:
        if torch.jit.is_tracing() or torch.compiler.is_compiling() or isinstance(x, torch.fx.Proxy):
            return True
        wanted = getattr(x, "requires_grad", False) or any(weight.requires_grad for weight in self.parameters())
        return wanted and torch.is_grad_enabled()
