"""What a ridge readout remembers of its samples. It never grows past the size of one Gram matrix."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica import distributed, kernels
from plastica.readouts.base import Readout, Rows
from plastica.readouts.ridge import panels

CHUNK = 2048
"""Rows in one product with the Gram matrix, which must be many to repay a pass over it."""
RESERVOIR = 2000
"""Samples whose features are kept, to measure the leave-one-out error."""
DUAL_SHARE = 0.7
"""Up to this many samples for each feature, the rows themselves are smaller and quicker than their Gram matrix."""


def _largest_kept_key(keys: Tensor) -> Tensor:
    return keys.kthvalue(min(RESERVOIR, len(keys))).values.clamp_max(1)


def reservoir_places(keys: Tensor) -> Tensor:
    """Return the places of about `RESERVOIR` rows with the smallest keys, in whole groups."""
    order = keys.argsort(stable=True)
    return order[keys[order] <= _largest_kept_key(keys)]


class RidgeSums(Readout):
    """With weights w and targets y: Σ w x xᵀ in `gram`, Σ w x (y, 1)ᵀ in `cross`, and Σ w (y, 1) in `totals`.

    x is measured from `origin`, the first batch's mean, so that float32 is enough. While samples are few, they stay in
    `rows` and there is no `gram`.
    """

    def __init__(self, settings: Any, features: int, outputs: int, seed: int = 0) -> None:
        super().__init__(settings, features, outputs, seed)
        self.expected = 0
        self.mix = [1.0]
        """The multiplier on each part's standardised features."""
        self.reservoir: list[Rows] = []
        self.gram: panels.Panels = []
        self.withdrawable: Tensor | None = None
        """These rows are never rounded, since that could not be repeated."""

    def expect(self, samples: int, withdrawable: Tensor | None) -> bool:
        self.expected, self.withdrawable = self.count + samples, withdrawable
        return samples > DUAL_SHARE * self.features

    def accumulate(self, rows: Rows) -> None:
        if not hasattr(self, "origin"):
            self.origin = distributed.all_reduce(rows.x.mean(0)) / distributed.world_size()
            self.cross = rows.x.new_zeros(self.features, self.outputs + 1)
            self.totals = rows.x.new_zeros(self.outputs + 1)
        rows.x.sub_(self.origin)
        super().accumulate(rows)
        many = self.gram or max(self.count, self.expected) > DUAL_SHARE * self.features
        if many and sum(len(part.x) for part in self.rows) >= CHUNK:
            self.flush()

    def flush(self) -> None:
        """Move the waiting rows into the sums."""
        self.gram = self.gram or panels.zeros(self.features, self.origin)
        while self.rows:
            parts = [self.rows.pop()]
            while self.rows and sum(len(part.x) for part in parts) < CHUNK:
                parts.append(self.rows.pop())
            for rows, backend in self._by_backend(Rows.concatenate(parts)):
                self._add(rows, 1, backend.add_gram)
                keys = torch.cat([part.keys for part in (*self.reservoir, rows)])
                self.reservoir.append(rows.take(rows.keys <= (limit := _largest_kept_key(keys))))
                if len(keys) > 2 * RESERVOIR:
                    self._trim_reservoir(limit)

    def all_reduce(self) -> None:
        """Give each process the sums of all, after each has added its own rows."""
        self.flush()
        *self.gram, self.cross, self.totals = map(distributed.all_reduce, (*self.gram, self.cross, self.totals))
        self.count = sum(distributed.all_gather_object(self.count))
        self._trim_reservoir(_largest_kept_key(distributed.all_gather(torch.cat([p.keys for p in self.reservoir]))))
        self.reservoir = [Rows(*distributed.all_gather(list(Rows.concatenate(self.reservoir))))]

    def keep_on_main(self) -> None:
        """Leave what all processes hold to the main one, so that each can go on adding its own rows."""
        if self.count and not distributed.is_main_process():
            self.flush()
            for sums in (*self.gram, self.cross, self.totals):
                sums.zero_()
            self.count, self.reservoir = 0, [self.reservoir[0].take(slice(0))]

    def withdraw(self, rows: Rows) -> None:
        if self.gram:
            self.flush()
            added = rows.take(rows.weights > 0)
            self._add(added._replace(x=added.x.sub_(self.origin)), -1, kernels.reference.add_gram)
        self.reservoir = [part.take(~torch.isin(part.keys, rows.keys)) for part in self.reservoir]
        super().withdraw(rows)

    def add_classes(self, places: Tensor, outputs: int) -> None:
        super().add_classes(places, outputs)
        self.reservoir = [part._replace(targets=places[part.targets]) for part in self.reservoir]
        move = F.one_hot(F.pad(places, (0, 1), value=outputs), outputs + 1).to(self.cross)
        self.cross, self.totals = self.cross @ move, self.totals @ move

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"reservoir": [Rows(*part) for part in state["reservoir"]]})

    def _by_backend(self, rows: Rows) -> list[tuple[Rows, Any]]:
        fastest = kernels.backend(rows.x)
        if self.withdrawable is None or fastest is kernels.reference:
            return [(rows, fastest)]
        exact = torch.isin(rows.keys, self.withdrawable)
        parts = (rows.take(~exact), fastest), (rows.take(exact), kernels.reference)
        return [(part, backend) for part, backend in parts if len(part.x)]

    def _add(self, rows: Rows, sign: int, add_gram: Callable[[panels.Panels, Tensor, int], None]) -> None:
        """Add or subtract rows. `add_gram` may round them, and every sum must then use the rounded values."""
        roots, weighted = rows.weights.sqrt()[:, None], bool((rows.weights != 1).any())
        add_gram(self.gram, rows.x.mul_(roots) if weighted else rows.x, sign)
        x = rows.x.div_(roots) if weighted else rows.x
        targets = F.pad(rows.target_matrix(self.outputs), (0, 1), value=1) * (sign * rows.weights[:, None])
        self.cross.addmm_(x.T, targets)
        self.totals += targets.sum(0)

    def _trim_reservoir(self, limit: Tensor) -> None:
        self.reservoir = [part.take(part.keys <= limit) for part in self.reservoir]
