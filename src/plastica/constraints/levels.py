"""Few values: each weight is a whole number times one scale for the layer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active

from plastica.constraints.base import Codes, Constraint, require, widened

type Scale = Tensor | float
MOST_LEVELS = 2**16
MOST_LEVELS_REFINED = 16
"""With more levels than this, the largest weight sets the scale."""
REFINEMENTS = 4


@dataclass(frozen=True)
class Levels(Constraint):
    """`count` evenly spaced values: `scale` × (…, −1, 0, 1, …) for an odd count, and × (…, −3, −1, 1, 3, …) for an
    even one. With `sign` 1 they are `scale` × (0, 1, 2, …), and with −1 the negatives of those.

    Without a `scale`, it follows θ: it is the one that brings the weights closest to θ. Gradients pass straight
    through. θ stays within the outermost levels of a given scale, and otherwise within ±1 or its range at the start.
    """

    count: int
    scale: float | None = None
    sign: Literal[-1, 0, 1] = 0
    limit: float = field(default=math.inf, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        require(isinstance(self.count, int) and 2 <= self.count <= MOST_LEVELS, self, "ask for 2 to 65,536 levels")
        require(self.scale is None or 0 < self.scale < math.inf, self, "give a scale above 0, or none")
        require(self.sign in (-1, 0, 1), self, "give the sign -1, 0 or 1")

    @property
    def _stride(self) -> int:
        return 1 if self.sign or self.count % 2 else 2

    @property
    def _top(self) -> int:
        """The largest whole number's magnitude."""
        return self.count - 1 if self.sign or self._stride == 2 else self.count // 2

    @property
    def _ends(self) -> tuple[int, int]:
        return -self._top * (self.sign <= 0), self._top * (self.sign >= 0)

    @property
    def reach(self) -> float:
        return self.limit if self.scale is None else self._top * self.scale

    def within(self, low: float, high: float) -> Self:
        sign = 1 if low >= 0 else -1 if high <= 0 else self.sign
        return self if sign == self.sign else replace(self, sign=sign)

    def fitted(self, w: Tensor) -> Self:
        return replace(self, limit=max(1.0, float(w.abs().max())))

    def nearest(self, w: Tensor) -> Tensor:
        x = widened(w)
        scale = self._scale(lambda: self._best_scale(x), w.dtype)
        return self._integers(x, scale).mul_(scale).to(w.dtype)

    def _integers(self, x: Tensor, scale: Scale) -> Tensor:
        if self._stride == 1:
            return (x / scale).round_().clamp_(*self._ends)
        return (x / (2 * scale)).floor_().mul_(2).add_(1).clamp_(*self._ends)

    def _scale(self, best: Callable[[], Tensor], dtype: torch.dtype) -> Scale:
        """It has so few digits that its multiples are exact in `dtype`, and that allowed weights give it back."""
        digits = max(1, _digits(dtype) - (self._top - 1).bit_length())
        if self.scale is not None:
            return _shortened(self.scale, digits, dtype)
        # A Python number is quicker to work with, but on a device it would mean a wait.
        scale = best()
        return _shortened(float(scale) if _is_at_hand(scale) else scale, min(digits, 16), dtype)

    def _best_scale(self, x: Tensor) -> Tensor:
        """Lloyd's method: round, fit the scale by least squares, and again. The top level always stays in use."""
        widest = (self.sign * x if self.sign else x.abs()).max().clamp_min(1e-30) / self._top
        scale = torch.minimum(widest, 1.4 * x.abs().mean()).clamp_min(1e-30) if self._top == 1 else widest
        for _ in range(REFINEMENTS * (self.count <= MOST_LEVELS_REFINED)):
            integers = self._integers(x, scale)
            scale = ((x * integers).sum() / integers.square().sum().clamp_min(1)).clamp_min(1e-30).minimum(widest)
        return scale

    def contains(self, w: Tensor) -> bool:
        return self._grid(w) is not None

    def codes(self, w: Tensor) -> list[Codes] | None:
        if (scale := self._grid(w)) is None:
            return None
        codes = (self._integers(w.cpu().double(), scale) - self._ends[0]) / self._stride
        return [Codes(codes.int(), self.count, self._ends[0], self._stride, float(scale))]

    def _grid(self, w: Tensor) -> Tensor | None:
        """A scale of whose allowed multiples `w` is made."""
        values = w.detach().unique().cpu().double()
        if len(values) > self.count or not values.isfinite().all():
            return None
        if self.scale is not None:
            scales = values.new_tensor([self._scale(values.max, w.dtype)])
        else:
            tops = torch.arange(self._top, 0, -self._stride)
            scales = (values.abs().max() / tops).clamp_min(1e-40)
        fitting = (s for s in scales if torch.equal((self._integers(values, s) * s).to(w.dtype).double(), values))
        return next(fitting, None)


def _digits(dtype: torch.dtype) -> int:
    return round(-math.log2(torch.finfo(dtype).eps)) + 1


def _is_at_hand(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling() and not _are_functorch_transforms_active()


def _shortened(scale: Scale, digits: int, dtype: torch.dtype) -> Scale:
    """Rounded to that many binary digits, by Veltkamp's splitting, and never subnormal."""
    least = max(1e-30, torch.finfo(dtype).tiny)
    spare = _digits(scale.dtype if isinstance(scale, Tensor) else torch.float64) - digits
    scale = scale.clamp_min(least) if isinstance(scale, Tensor) else max(scale, least)
    spread = scale * (2.0**spare + 1) if spare else scale
    return spread - (spread - scale)


@dataclass(frozen=True)
class Binary(Levels):
    """±`scale`, where zero counts as positive. Without a `scale` it is the mean |θ|; `Binary(1)` is ±1."""

    count: int = field(default=2, init=False, repr=False)
    sign: Literal[-1, 0, 1] = field(default=0, repr=False)

    def nearest(self, w: Tensor) -> Tensor:
        if self.sign:
            return super().nearest(w)
        out = w.abs()
        scale = torch.as_tensor(self._scale(widened(out).mean, w.dtype), dtype=w.dtype, device=w.device)
        return torch.copysign(scale, w, out=out) if _is_at_hand(w) and not w.requires_grad else scale.copysign(w)


@dataclass(frozen=True)
class ZeroOne(Levels):
    """0 or `scale`: a synapse is there or is not."""

    count: int = field(default=2, init=False, repr=False)
    sign: Literal[-1, 0, 1] = field(default=1, repr=False)


@dataclass(frozen=True)
class Ternary(Levels):
    """−`scale`, 0 or `scale`."""

    count: int = field(default=3, init=False, repr=False)
    sign: Literal[-1, 0, 1] = field(default=0, repr=False)


@dataclass(frozen=True)
class SignedByte(Levels):
    """`scale` × a whole number from −127 to 127."""

    count: int = field(default=255, init=False, repr=False)
    sign: Literal[-1, 0, 1] = field(default=0, repr=False)
