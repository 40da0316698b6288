"""Constraints made of others: one after another, or one for each gate."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from plastica.constraints.base import Codes, Constraint, require
from plastica.constraints.smooth import Smooth


@dataclass(frozen=True, init=False, repr=False)
class _Composed(Constraint):
    parts: tuple[Constraint, ...]

    def __init__(self, *parts: Constraint) -> None:
        object.__setattr__(self, "parts", parts)
        require(bool(parts) and all(isinstance(part, Constraint) for part in parts), self, "give constraints")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parts))})"


class Chain(_Composed):
    """Apply several constraints in turn, so that the weights satisfy them all.

    Levels take the sign of an earlier link. A chain in which one link would undo another is refused.

    Parameters
    ----------
    *parts : Constraint
        The links, in order. Only the first may be `Tanh`, a quadratic or `Custom`.

    Examples
    --------
    >>> chain = constraints.Chain(constraints.Positive(), constraints.Levels(4, scale=1))
    >>> chain.nearest(torch.tensor([[0.2, 1.2, 5.0]]))
    tensor([[0., 1., 3.]])
    """

    def __init__(self, *parts: Constraint) -> None:
        super().__init__(*parts)
        low, high, narrowed = -math.inf, math.inf, []
        for part in parts:
            narrowed.append(part.restricted_to(low, high))
            low, high = max(low, part.interval[0]), min(high, part.interval[1])
        super().__init__(*narrowed)
        require(not any(isinstance(part, Smooth) for part in parts[1:]), self, "put the smooth constraint first")

    def _project_rest(self, w: Tensor) -> Tensor:
        for part in self.parts[1:]:
            w = part.nearest(w)
        return w

    def nearest(self, w: Tensor) -> Tensor:
        return self._project_rest(self.parts[0].nearest(w))

    def weight(self, theta: Tensor) -> Tensor:
        return self._project_rest(self.parts[0].weight(theta))

    def project_(self, theta: Tensor) -> Tensor:
        if not isinstance(self.parts[0], Smooth) and (limit := min(part.theta_limit for part in self.parts)) < math.inf:
            theta.clamp_(-limit, limit)
        return self._project_rest(self.parts[0].project_(theta))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        for part in reversed(self.parts):
            gradient = part.pull_back(gradient, theta, w)
        return gradient

    def inverse(self, w: Tensor) -> Tensor:
        return self.parts[0].inverse(w)

    def fitted(self, w: Tensor) -> Self:
        chain = type(self)(*(part.fitted(w) for part in self.parts))
        noise = torch.randn(w.shape, generator=torch.Generator().manual_seed(0)).to(w)
        trials = (w, -w, 10 * noise, noise / 100)
        require(all(chain.contains(chain.nearest(x)) for x in trials), self, "one link undoes another, so change them")
        return chain

    def initial_weights(self, normal: Tensor) -> Tensor:
        return self.parts[0].initial_weights(normal)

    def contains(self, w: Tensor) -> bool:
        return all(part.contains(w) for part in self.parts)

    def codes(self, w: Tensor) -> list[Codes] | None:
        return next(filter(None, (part.codes(w) for part in reversed(self.parts))), None)


@dataclass(frozen=True)
class Unconstrained(Constraint):
    """The constraint that allows any weights, for a gate that `PerGate` leaves free."""

    def nearest(self, w: Tensor) -> Tensor:
        return w.clone()


class PerGate(_Composed):
    """Constrain each of the matrices that a recurrent or attention layer stacks in one weight.

    Parameters
    ----------
    *parts : Constraint or None
        One for all gates, or one for each in torch's order: a GRU's reset, update and new; an LSTM's input, forget,
        cell and output; attention's query, key and value. None leaves a gate free.

    Examples
    --------
    >>> gates = constraints.PerGate(constraints.Positive(), None, constraints.Orthogonal())
    >>> constraints.check(plastica.constrain(nn.GRUCell(4, 4), gates))
    {'weight_ih': True, 'weight_hh': True}
    """

    def __init__(self, *parts: Constraint | None) -> None:
        super().__init__(*(Unconstrained() if part is None else part for part in parts))

    def for_gates(self, gates: int) -> Self:
        require(len(self.parts) in (1, gates), self, f"this weight stacks {gates}, so give 1 or {gates} constraints")
        return type(self)(*self.parts * (gates // len(self.parts)))

    def _map_gates(self, method: str, *tensors: Tensor) -> list[Any]:
        blocks = zip(self.parts, *(tensor.tensor_split(len(self.parts)) for tensor in tensors), strict=True)
        return [getattr(part, method)(*own) for part, *own in blocks]

    def nearest(self, w: Tensor) -> Tensor:
        return torch.cat(self._map_gates("nearest", w))

    def weight(self, theta: Tensor) -> Tensor:
        return torch.cat(self._map_gates("weight", theta))

    def project_(self, theta: Tensor) -> Tensor:
        return torch.cat(self._map_gates("project_", theta))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return torch.cat(self._map_gates("pull_back", gradient, theta, w))

    def inverse(self, w: Tensor) -> Tensor:
        return torch.cat(self._map_gates("inverse", w))

    def fitted(self, w: Tensor) -> Self:
        return type(self)(*self._map_gates("fitted", w))

    def initial_weights(self, normal: Tensor) -> Tensor:
        return torch.cat(self._map_gates("initial_weights", normal))

    def contains(self, w: Tensor) -> bool:
        return all(self._map_gates("contains", w))

    def codes(self, w: Tensor) -> list[Codes] | None:
        gates = self._map_gates("codes", w)
        return [block for gate in gates for block in gate] if all(gates) else None
