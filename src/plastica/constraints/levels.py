"""Quantised weights: each is a whole number times one scale for the layer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active

from plastica.constraints.base import Codes, Constraint, require, upcast

type Scale = Tensor | float
MAX_LEVELS = 2**16
MAX_LEVELS_REFINED = 16
"""With more levels than this, the largest weight sets the scale."""
REFINEMENTS = 4


@dataclass(frozen=True)
class Levels(Constraint):
    """Quantise weights to evenly spaced values, with straight-through gradients.

    Parameters
    ----------
    count : int
        From 2 to 65,536. An odd count gives `scale` × (…, −1, 0, 1, …), and an even one × (…, −3, −1, 1, 3, …).
    scale : float, optional
        By default it follows θ, as the scale that brings the weights closest to θ.
    sign : {-1, 0, 1}, default=0
        With 1 the values are `scale` × (0, 1, 2, …), and with −1 their negatives.
    limit : float, optional
        The bound on |θ| when there is no `scale`. `constrain` sets it to the largest starting |θ|, or 1 if more.

    Examples
    --------
    >>> constraints.Levels(4, scale=1).nearest(torch.tensor([[-5.0, -0.2, 0.4, 2.5]]))
    tensor([[-3., -1.,  1.,  3.]])
    """

    count: int
    scale: float | None = None
    sign: Literal[-1, 0, 1] = 0
    limit: float = field(default=math.inf, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        require(isinstance(self.count, int) and 2 <= self.count <= MAX_LEVELS, self, "ask for 2 to 65,536 levels")
        require(self.scale is None or 0 < self.scale < math.inf, self, "give a scale above 0, or none")
        require(self.sign in (-1, 0, 1), self, "give the sign -1, 0 or 1")

    @property
    def _stride(self) -> int:
        return 1 if self.sign or self.count % 2 else 2

    @property
    def _max_integer(self) -> int:
        """The largest magnitude of a weight divided by the scale."""
        return self.count - 1 if self.sign or self._stride == 2 else self.count // 2

    @property
    def _integer_range(self) -> tuple[int, int]:
        return -self._max_integer * (self.sign <= 0), self._max_integer * (self.sign >= 0)

    @property
    def theta_limit(self) -> float:
        return self.limit if self.scale is None else self._max_integer * self.scale

    def restricted_to(self, low: float, high: float) -> Self:
        sign = 1 if low >= 0 else -1 if high <= 0 else self.sign
        return self if sign == self.sign else replace(self, sign=sign)

    def fitted(self, w: Tensor) -> Self:
        return replace(self, limit=max(1.0, float(w.abs().max())))

    def nearest(self, w: Tensor) -> Tensor:
        x = upcast(w)
        scale = self._scale(lambda: self._best_scale(x), w.dtype)
        return self._integers(x, scale).mul_(scale).to(w.dtype)

    def _integers(self, x: Tensor, scale: Scale) -> Tensor:
        if self._stride == 1:
            return (x / scale).round_().clamp_(*self._integer_range)
        return (x / (2 * scale)).floor_().mul_(2).add_(1).clamp_(*self._integer_range)

    def _scale(self, best: Callable[[], Tensor], dtype: torch.dtype) -> Scale:
        """Return the scale, rounded so that its multiples are exact in `dtype` and allowed weights give it back."""
        digits = max(1, _mantissa_bits(dtype) - (self._max_integer - 1).bit_length())
        if self.scale is not None:
            return _round_mantissa(self.scale, digits, dtype)
        # A Python number is quicker to work with, but on a GPU it would synchronise.
        scale = best()
        return _round_mantissa(float(scale) if _is_eager_cpu(scale) else scale, min(digits, 16), dtype)

    def _best_scale(self, x: Tensor) -> Tensor:
        """Return the least-squares scale by Lloyd's method, keeping the top level in use."""
        widest = (self.sign * x if self.sign else x.abs()).max().clamp_min(1e-30) / self._max_integer
        scale = torch.minimum(widest, 1.4 * x.abs().mean()).clamp_min(1e-30) if self._max_integer == 1 else widest
        for _ in range(REFINEMENTS * (self.count <= MAX_LEVELS_REFINED)):
            integers = self._integers(x, scale)
            scale = ((x * integers).sum() / integers.square().sum().clamp_min(1)).clamp_min(1e-30).minimum(widest)
        return scale

    def contains(self, w: Tensor) -> bool:
        return self._find_scale(w, torch.float64) is not None

    def codes(self, w: Tensor) -> list[Codes] | None:
        if (scale := self._find_scale(w, w.dtype)) is None:
            return None
        codes = (self._integers(w.cpu().double(), scale) - self._integer_range[0]) / self._stride
        return [Codes(codes.int(), self.count, self._integer_range[0], self._stride, float(scale))]

    def _find_scale(self, w: Tensor, dtype: torch.dtype) -> Tensor | None:
        """Return a scale, exact in `dtype`, whose allowed multiples make up `w`; None if there is none."""
        values = w.detach().unique().cpu().double()
        if len(values) > self.count or not values.isfinite().all():
            return None
        if self.scale is not None:
            scales = values.new_tensor([self._scale(values.max, w.dtype)])
        else:
            tops = torch.arange(self._max_integer, 0, -self._stride)
            scales = (values.abs().max() / tops).clamp_min(max(1e-40, torch.finfo(dtype).tiny)).to(dtype).double()
        fitting = (s for s in scales if torch.equal((self._integers(values, s) * s).to(w.dtype).double(), values))
        return next(fitting, None)


def _mantissa_bits(dtype: torch.dtype) -> int:
    return round(-math.log2(torch.finfo(dtype).eps)) + 1


def _is_eager_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling() and not _are_functorch_transforms_active()


def _round_mantissa(scale: Scale, digits: int, dtype: torch.dtype) -> Scale:
    """Round `scale` to that many binary digits, by Veltkamp's splitting. The result is never subnormal."""
    least = max(1e-30, torch.finfo(dtype).tiny)
    spare = _mantissa_bits(scale.dtype if isinstance(scale, Tensor) else torch.float64) - digits
    scale = scale.clamp_min(least) if isinstance(scale, Tensor) else max(scale, least)
    spread = scale * (2.0**spare + 1) if spare else scale
    return spread - (spread - scale)


@dataclass(frozen=True)
class Binary(Levels):
    """Quantise weights to ±`scale`, where both 0.0 and −0.0 count as positive.

    Parameters
    ----------
    scale : float, optional
        By default the mean |θ|.
    sign : {-1, 0, 1}, default=0
        As in `Levels`.
    limit : float, optional
        As in `Levels`.

    Examples
    --------
    >>> constraints.Binary(1).nearest(torch.tensor([[-0.3, -0.0, 2.0]]))
    tensor([[-1.,  1.,  1.]])
    """

    count: int = field(default=2, init=False, repr=False)
    sign: Literal[-1, 0, 1] = field(default=0, repr=False)

    def nearest(self, w: Tensor) -> Tensor:
        if self.sign:
            return super().nearest(w)
        out = w.abs()
        scale = torch.as_tensor(self._scale(upcast(out).mean, w.dtype), dtype=w.dtype, device=w.device)
        if _is_eager_cpu(w) and not w.requires_grad:
            return torch.copysign(scale, torch.add(w, 0.0, out=out), out=out)  # −0.0 + 0.0 is +0.0
        return torch.where(w < 0, -scale, scale)


@dataclass(frozen=True)
class ZeroOne(Levels):
    """Quantise weights to 0 or `scale`.

    Parameters
    ----------
    scale : float, optional
        As in `Levels`.
    sign : {-1, 0, 1}, default=1
        As in `Levels`.
    limit : float, optional
        As in `Levels`.

    Examples
    --------
    >>> constraints.ZeroOne(1).nearest(torch.tensor([[0.2, 0.8]]))
    tensor([[0., 1.]])
    """

    count: int = field(default=2, init=False, repr=False)
    sign: Literal[-1, 0, 1] = field(default=1, repr=False)


@dataclass(frozen=True)
class Ternary(Levels):
    """Quantise weights to −`scale`, 0 or `scale`.

    Parameters
    ----------
    scale : float, optional
        As in `Levels`.
    sign : {-1, 0, 1}, default=0
        As in `Levels`.
    limit : float, optional
        As in `Levels`.

    Examples
    --------
    >>> constraints.Ternary(1).nearest(torch.tensor([[-0.8, 0.2, 3.0]]))
    tensor([[-1.,  0.,  1.]])
    """

    count: int = field(default=3, init=False, repr=False)
    sign: Literal[-1, 0, 1] = field(default=0, repr=False)


@dataclass(frozen=True)
class SignedByte(Levels):
    """Quantise weights to `scale` × a whole number from −127 to 127.

    Parameters
    ----------
    scale : float, optional
        As in `Levels`.
    sign : {-1, 0, 1}, default=0
        As in `Levels`.
    limit : float, optional
        As in `Levels`.

    Examples
    --------
    >>> constraints.SignedByte(1).nearest(torch.tensor([[-300.0, 4.2]]))
    tensor([[-127.,    4.]])
    """

    count: int = field(default=255, init=False, repr=False)
    sign: Literal[-1, 0, 1] = field(default=0, repr=False)
