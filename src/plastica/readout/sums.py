"""What a ridge readout remembers of its samples. It never grows past the size of one Gram matrix."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plastica import kernels, ranks
from plastica.readout import panels
from plastica.readout.places import places_among_equals

VARIANCE_FLOOR = 0.01
"""Added to each feature's variance, as a share of the mean one, so that nearly dead features are not blown up."""
CHUNK = 2048
"""Rows in one product with the Gram matrix, which must be many to repay a pass over it."""
PROBE = 2000
"""Samples whose features are kept, to measure the leave-one-out error."""
MOST_OF_A_GROUP = 1000
LOTS = 2**22
"""So few that each is exact in float32."""
DUAL_SHARE = 0.7
"""Up to this many samples for each feature, the rows themselves are smaller and quicker than their Gram matrix."""


def targets(labels: Tensor, outputs: int) -> Tensor:
    """Classes as one-hot rows. Labels that are rows already stay as they are."""
    return (F.one_hot(labels, outputs) if labels.ndim == 1 else labels).float()


def lots_for(clusters: np.ndarray, seed: int) -> Tensor:
    """Each row's lot. Past `MOST_OF_A_GROUP`, a group's rows get a lot that is never drawn."""
    count = clusters.max() + 1
    lots = np.random.default_rng(seed).choice(LOTS, count, replace=count > LOTS)[clusters] / LOTS
    lots[places_among_equals(clusters) >= MOST_OF_A_GROUP] += 2
    return torch.from_numpy(lots).float()


def _last_lot(lots: Tensor) -> Tensor:
    """The largest that is in the probe."""
    return lots.kthvalue(min(PROBE, len(lots))).values.clamp_max(1)


class Rows(NamedTuple):
    x: Tensor
    labels: Tensor
    weights: Tensor
    lots: Tensor
    """A random number for each row, which the rows of one group share. The rows with the smallest are the probe."""

    def probe(self) -> Tensor:
        """The places of about `PROBE` rows, in whole groups."""
        order = self.lots.argsort(stable=True)
        return order[self.lots[order] <= _last_lot(self.lots)]

    @staticmethod
    def joined(parts: list[Rows]) -> Rows:
        return parts[0] if len(parts) == 1 else Rows(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, places: Tensor | slice) -> Rows:
        return Rows(*(column[places] for column in self))


class RidgeSums:
    """With weights w and targets y: Σ w x xᵀ in `gram`, Σ w x (y, 1)ᵀ in `cross`, and Σ w (y, 1) in `totals`.

    x is measured from `origin`, the first batch's mean, so that float32 is enough. While samples are few, the rows
    wait in `pending` and there is no `gram`.
    """

    def __init__(self, features: int, classes: int, seed: int, floor: float = VARIANCE_FLOOR) -> None:
        self.features, self.classes, self.floor = features, classes, floor
        self.generator = torch.Generator().manual_seed(seed)
        self.count = 0
        self.expected = 0
        """The `count` to come, if it is known. Rows that are bound to be many need not wait."""
        self.pending: list[Rows] = []
        self.probe: list[Rows] = []
        self.gram: panels.Panels = []
        self.withdrawable: Tensor | None = None
        """The lots of rows that may be taken out again. They are never rounded, since that could not be repeated."""

    def add(self, x: Tensor, labels: Tensor, weights: Tensor, lots: Tensor | None = None) -> None:
        """Takes `x` over, and changes it."""
        if not hasattr(self, "origin"):
            self.origin = ranks.total(x.mean(0)) / ranks.size()
            self.cross = x.new_zeros(self.features, self.classes + 1)
            self.totals = x.new_zeros(self.classes + 1)
        lots = torch.rand(len(x), generator=self.generator) if lots is None else lots
        rows = Rows(x.sub_(self.origin), labels, weights, lots.to(x.device))
        self.pending.append(rows if weights.all() else rows.take(weights > 0))
        self.count += len(self.pending[-1].x)
        many = self.gram or max(self.count, self.expected) > DUAL_SHARE * self.features
        if many and sum(len(rows.x) for rows in self.pending) >= CHUNK:
            self.fold()

    def fold(self) -> None:
        """Move the pending rows into the sums."""
        self.gram = self.gram or panels.zeros(self.features, self.origin)
        while self.pending:
            parts = [self.pending.pop()]
            while self.pending and sum(len(rows.x) for rows in parts) < CHUNK:
                parts.append(self.pending.pop())
            for rows, backend in self._by_backend(Rows.joined(parts)):
                self._sum(rows, 1, backend.add_gram)
                self._offer_to_probe(rows)

    def _by_backend(self, rows: Rows) -> list[tuple[Rows, Any]]:
        fastest = kernels.backend(rows.x)
        if self.withdrawable is None or fastest is kernels.reference:
            return [(rows, fastest)]
        exact = torch.isin(rows.lots, self.withdrawable)
        parts = (rows.take(~exact), fastest), (rows.take(exact), kernels.reference)
        return [(part, backend) for part, backend in parts if len(part.x)]

    def pool(self) -> None:
        """Every process has added its own rows. Afterwards, each holds the sums of all."""
        self.fold()
        *self.gram, self.cross, self.totals = map(ranks.total, (*self.gram, self.cross, self.totals))
        self.count = sum(ranks.each(self.count))
        self._trim_probe(_last_lot(ranks.joined(torch.cat([part.lots for part in self.probe]))))
        self.probe = [Rows(*ranks.joined(list(Rows.joined(self.probe))))]

    def unpool(self) -> None:
        """Leave what all processes hold to the first, so that each can go on adding its own rows."""
        if ranks.rank() and self.count:
            self.fold()
            for sums in (*self.gram, self.cross, self.totals):
                sums.zero_()
            self.count, self.probe = 0, [self.probe[0].take(slice(0))]

    def withdraw(self, rows: Rows) -> None:
        """Take out whole `withdrawable` groups that were added before, with their features as they were given."""
        if self.gram:
            self.fold()
            added = rows.take(rows.weights > 0)
            self._sum(added._replace(x=added.x.sub_(self.origin)), -1, kernels.reference.add_gram)
        for parts in self.pending, self.probe:
            for place, part in enumerate(parts):
                parts[place] = part.take(~torch.isin(part.lots, rows.lots))
        self.count -= int(rows.weights.count_nonzero())

    def _sum(self, rows: Rows, sign: int, add_gram: Callable[[panels.Panels, Tensor, int], None]) -> None:
        """`add_gram` may round the rows. They stay so, for the equations hold only if all their parts have the same."""
        roots, weighted = rows.weights.sqrt()[:, None], bool((rows.weights != 1).any())
        add_gram(self.gram, rows.x.mul_(roots) if weighted else rows.x, sign)
        x = rows.x.div_(roots) if weighted else rows.x
        wanted = F.pad(targets(rows.labels, self.classes), (0, 1), value=1) * (sign * rows.weights[:, None])
        self.cross.addmm_(x.T, wanted)
        self.totals += wanted.sum(0)

    def state_dict(self) -> dict[str, Any]:
        return vars(self) | {"generator": self.generator.get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.set_state(state.pop("generator").cpu())
        vars(self).update(state | {name: [Rows(*rows) for rows in state[name]] for name in ("pending", "probe")})

    def _offer_to_probe(self, rows: Rows) -> None:
        lots = torch.cat([part.lots for part in (*self.probe, rows)])
        self.probe.append(rows.take(rows.lots <= (limit := _last_lot(lots))))
        if len(lots) > 2 * PROBE:
            self._trim_probe(limit)

    def _trim_probe(self, limit: Tensor) -> None:
        self.probe = [part.take(part.lots <= limit) for part in self.probe]
