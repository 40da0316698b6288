"""Constraints made of others: one after another, or one for each gate."""

import math
from collections.abc import Callable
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
    """Each constraint in turn; the weights obey them all. After a sign, levels take that sign: `Chain(Positive(),
    Levels(4))` is a scale × (0, 1, 2, 3). A chain in which one link would undo another is refused."""

    def __init__(self, *parts: Constraint) -> None:
        super().__init__(*parts)
        low, high, narrowed = -math.inf, math.inf, []
        for part in parts:
            narrowed.append(part.within(low, high))
            low, high = max(low, part.interval[0]), min(high, part.interval[1])
        super().__init__(*narrowed)
        require(not any(isinstance(part, Smooth) for part in parts[1:]), self, "put the smooth constraint first")

    def _rest(self, w: Tensor) -> Tensor:
        for part in self.parts[1:]:
            w = part.nearest(w)
        return w

    def nearest(self, w: Tensor) -> Tensor:
        return self._rest(self.parts[0].nearest(w))

    def weight(self, theta: Tensor) -> Tensor:
        return self._rest(self.parts[0].weight(theta))

    def settle(self, theta: Tensor) -> Tensor:
        if not isinstance(self.parts[0], Smooth) and (reach := min(part.reach for part in self.parts)) < math.inf:
            theta.clamp_(-reach, reach)
        return self._rest(self.parts[0].settle(theta))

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

    def initial(self, normal: Tensor) -> Tensor:
        return self.parts[0].initial(normal)

    def contains(self, w: Tensor) -> bool:
        return all(part.contains(w) for part in self.parts)

    def codes(self, w: Tensor) -> list[Codes] | None:
        return next(filter(None, (part.codes(w) for part in reversed(self.parts))), None)


@dataclass(frozen=True)
class Free(Constraint):
    """No constraint, for one gate among others."""

    def nearest(self, w: Tensor) -> Tensor:
        return w.clone()


class PerGate(_Composed):
    """One constraint for each of the matrices that a layer stacks, in torch's order: a GRU's reset, update and new
    gates, an LSTM's input, forget, cell and output gates, or attention's query, key and value. None leaves a gate
    free, and a single constraint holds for each gate on its own."""

    def __init__(self, *parts: Constraint | None) -> None:
        super().__init__(*(Free() if part is None else part for part in parts))

    def for_gates(self, gates: int) -> Self:
        require(len(self.parts) in (1, gates), self, f"this weight stacks {gates}, so give 1 or {gates} constraints")
        return type(self)(*self.parts * (gates // len(self.parts)))

    def _each(self, method: Callable[[Constraint], Callable[..., Any]], *tensors: Tensor) -> list[Any]:
        blocks = zip(self.parts, *(tensor.tensor_split(len(self.parts)) for tensor in tensors), strict=True)
        return [method(part)(*own) for part, *own in blocks]

    def nearest(self, w: Tensor) -> Tensor:
        return torch.cat(self._each(lambda part: part.nearest, w))

    def weight(self, theta: Tensor) -> Tensor:
        return torch.cat(self._each(lambda part: part.weight, theta))

    def settle(self, theta: Tensor) -> Tensor:
        return torch.cat(self._each(lambda part: part.settle, theta))

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        return torch.cat(self._each(lambda part: part.pull_back, gradient, theta, w))

    def inverse(self, w: Tensor) -> Tensor:
        return torch.cat(self._each(lambda part: part.inverse, w))

    def fitted(self, w: Tensor) -> Self:
        return type(self)(*self._each(lambda part: part.fitted, w))

    def initial(self, normal: Tensor) -> Tensor:
        return torch.cat(self._each(lambda part: part.initial, normal))

    def contains(self, w: Tensor) -> bool:
        return all(self._each(lambda part: part.contains, w))

    def codes(self, w: Tensor) -> list[Codes] | None:
        gates = self._each(lambda part: part.codes, w)
        return [block for gate in gates for block in gate] if all(gates) else None
