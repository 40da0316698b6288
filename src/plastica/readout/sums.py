"""What a ridge readout remembers of its samples. It never grows past the size of one Gram matrix."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.readout import panels

CHUNK = 2048
"""Rows in one product with the Gram matrix, which must be many to repay a pass over it."""
PROBE = 2000
"""Samples whose features are kept, to measure the leave-one-out error."""
DUAL_SHARE = 0.7
"""Up to this many samples for each feature, the rows themselves are smaller and quicker than their Gram matrix."""


class Rows(NamedTuple):
    x: Tensor
    labels: Tensor
    weights: Tensor
    lots: Tensor
    """A random number for each row. The rows with the smallest are the probe."""

    @staticmethod
    def joined(parts: "list[Rows]") -> "Rows":
        return parts[0] if len(parts) == 1 else Rows(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, places: Tensor) -> "Rows":
        return Rows(*(column[places] for column in self))


class RidgeSums:
    """With weights w and one-hot targets y: Σ w x xᵀ in `gram`, Σ w x yᵀ in `cross`, and Σ w y in `totals`.

    x is measured from `origin`, the first batch's mean, so that float32 is enough. While samples are few, the rows
    wait in `pending` and there is no `gram`.
    """

    def __init__(self, features: int, classes: int, seed: int) -> None:
        self.features, self.classes = features, classes
        self.generator = torch.Generator().manual_seed(seed)
        self.count = 0
        self.pending: list[Rows] = []
        self.probe: list[Rows] = []
        self.gram: panels.Panels = []

    def add(self, x: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Takes `x` over, and changes it."""
        if not self.count:
            self.origin = x.mean(0)
            self.cross = x.new_zeros(self.features, self.classes)
            self.totals = x.new_zeros(self.classes)
        rows = Rows(x.sub_(self.origin), labels, weights, torch.rand(len(x), generator=self.generator).to(x.device))
        self.pending.append(rows if weights.all() else rows.take(weights > 0))
        self.count += len(self.pending[-1].x)
        if self.count > DUAL_SHARE * self.features and sum(len(rows.x) for rows in self.pending) >= CHUNK:
            self.fold()

    def fold(self) -> None:
        """Move the pending rows into the sums."""
        self.gram = self.gram or panels.zeros(self.features, self.origin)
        while self.pending:
            parts = [self.pending.pop()]
            while self.pending and sum(len(rows.x) for rows in parts) < CHUNK:
                parts.append(self.pending.pop())
            rows = Rows.joined(parts)
            self._offer_to_probe(rows)
            targets = F.one_hot(rows.labels, self.classes) * rows.weights[:, None]
            self.cross.addmm_(rows.x.T, targets)
            self.totals += targets.sum(0)
            panels.add_gram(self.gram, rows.x if (rows.weights == 1).all() else rows.x * rows.weights.sqrt()[:, None])

    def state_dict(self) -> dict[str, Any]:
        return vars(self) | {"generator": self.generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.set_state(state.pop("generator").cpu())
        vars(self).update(state | {name: [Rows(*rows) for rows in state[name]] for name in ("pending", "probe")})

    def _offer_to_probe(self, rows: Rows) -> None:
        lots = torch.cat([part.lots for part in (*self.probe, rows)])
        limit = lots.kthvalue(min(PROBE, len(lots))).values
        self.probe.append(rows.take(rows.lots <= limit))
        if len(lots) > 2 * PROBE:
            self.probe = [part.take(part.lots <= limit) for part in self.probe]
