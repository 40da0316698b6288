"""One constrained weight, which caches K(θ) until θ changes."""

import copy
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active

from plastica.constraints.base import Constraint, tolerance
from plastica.constraints.recurrent import with_signs
from plastica.errors import InputError

SAMPLED_ENTRIES = 128
"""torch does not record writes through `.data`. On a CPU, about this many entries are compared to catch them."""


class _ChangeDetector:
    """A snapshot that tells whether a tensor has been written to."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.state = tensor, (tensor._version, tensor.data_ptr(), tensor.dtype)
        gap = tensor.numel() // SAMPLED_ENTRIES | 1
        self.sample = tensor.detach().as_strided((tensor.numel() // gap,), (gap,)) if tensor.is_cpu else None
        self.values = self.sample if self.sample is None else self.sample.clone()

    def changed(self) -> bool:
        tensor = self.tensor
        if self.state != (tensor._version, tensor.data_ptr(), tensor.dtype):
            return True
        return self.sample is not None and not torch.equal(self.sample, self.values)  # type: ignore[arg-type]


class _AttachGradient(torch.autograd.Function):
    """Connects a computed w to θ in autograd. It frees nothing, so one w serves any number of backward passes."""

    @staticmethod
    def forward(ctx: Any, theta: Tensor, w: Tensor, constrained: ConstrainedWeight) -> Tensor:
        ctx.theta, ctx.w, ctx.constrained = theta, w, constrained
        return w.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        ctx.constrained.invalidate()
        return ctx.constrained.pull_back(gradient, ctx.theta, ctx.w), None, None


class _AttachGradientTraceable(torch.autograd.Function):
    """`_AttachGradient` in the slower form that `torch.func` and `torch.compile` need."""

    generate_vmap_rule = True

    @staticmethod
    def forward(theta: Tensor, w: Tensor, constrained: ConstrainedWeight) -> Tensor:
        return w.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.constrained = inputs[2]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.constrained.pull_back(gradient, *ctx.saved_tensors), None, None


class ConstrainedWeight:
    """One weight's constraint, and its cached K(θ). Tied weights share one instance.

    `requested` is the constraint as it was given, and `constraint` the same once fitted to this weight. `signs` are
    Dale's signs, where a recurrent layer shares them between its weights.
    """

    def __init__(self, requested: Constraint, inputs_first: bool) -> None:
        self.requested = self.constraint = requested
        self.inputs_first = inputs_first
        self.signs: Tensor | None = None
        self._cache: tuple[_ChangeDetector, _ChangeDetector] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None}

    def units_first(self, tensor: Tensor) -> Tensor:
        """Return a view of shape (units, inputs, *kernel), as constraints take it."""
        if tensor.ndim < 2:
            return tensor.view(1, -1)
        return tensor.transpose(0, 1) if self.inputs_first else tensor

    def stored_layout(self, tensor: Tensor, like: Tensor) -> Tensor:
        """Return a view in the layout of `like`, undoing `units_first`."""
        return tensor.view(like.shape) if like.ndim < 2 else self.units_first(tensor)

    def weight(self, theta: Tensor) -> Tensor:
        """Return K(θ). A weight that was changed in place since the last call counts as assigned."""
        graph = theta.requires_grad and torch.is_grad_enabled()
        if type(theta) is not nn.Parameter or torch.compiler.is_compiling() or _are_functorch_transforms_active():
            w = self.stored_layout(self.constraint.weight(self.units_first(theta.detach())), theta)
            return _AttachGradientTraceable.apply(theta, w, self) if graph else w
        if (cached := self._cache) and cached[0].tensor is theta:
            w = cached[1].tensor
            if cached[1].changed():
                self.assign(theta, w.detach(), theta.detach())
            elif not cached[0].changed() and (w.requires_grad == graph or not torch.is_grad_enabled()):
                return w
        # Tensors made in inference mode could not be watched.
        with (
            torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext(),
            _no_autocast(theta),
        ):
            w = self.stored_layout(self.constraint.project_(self.units_first(theta.data)), theta)
            w = w if w.stride() == theta.stride() else torch.empty_like(theta).copy_(w)
            w = _AttachGradient.apply(theta, w, self) if graph else w
            self._cache = _ChangeDetector(theta), _ChangeDetector(w)
        return w

    def invalidate(self) -> None:
        """Drop the cached weight, after a change to θ that torch cannot see."""
        self._cache = None

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        """Return the gradient with respect to θ, given the one with respect to w."""
        if type(self.constraint).pull_back is Constraint.pull_back:
            return gradient
        with _no_autocast(theta):
            slope = self.constraint.pull_back(*map(self.units_first, (gradient.to_dense(), theta, w)))
        return self.stored_layout(slope, theta).to_sparse(1) if gradient.is_sparse else self.stored_layout(slope, theta)

    def fit(self, w: Tensor, hint: Tensor | None = None) -> Tensor:
        """Fit the constraint to `w`, and return the θ of the nearest allowed point: `hint`, if that gives `w`."""
        if not w.isfinite().all():
            raise InputError("a weight holds NaN or inf, which no constraint can project; mend or reinitialise it")
        requested = with_signs(self.requested, self.signs)
        with torch.no_grad(), _no_autocast(w):
            if hint is not None and hint.shape == w.shape:
                self.constraint = requested.fitted(self.units_first(hint))
                if torch.equal(self.constraint.weight(self.units_first(hint)), self.units_first(w)):
                    return hint
            self.constraint = requested.fitted(self.units_first(w))
            return self.stored_layout(self.constraint.inverse(self.units_first(w)), w)

    def assign(self, theta: Tensor, w: Tensor, hint: Tensor | None = None) -> None:
        """Move θ to the allowed point nearest to `w`."""
        self.invalidate()
        theta.data.copy_(self.fit(w.to(theta), hint))

    @torch.no_grad()
    def is_lossy_rescaling(self, old: Tensor, new: Tensor) -> bool:
        """Return whether `new` is `old` with a factor on each unit, and projecting it would change it."""
        if new.shape != old.shape:
            return False
        trial, new = copy.copy(self), new.detach().to(old)
        projected = trial.weight(trial.fit(new))
        a, b, error = (self.units_first(x).flatten(1).cpu().double() for x in (old, new, projected - new))
        parallel = (a * b).sum(1).abs() >= 0.99 * a.norm(dim=1) * b.norm(dim=1)
        return bool(parallel.all() and (error.norm(dim=1) > tolerance(new) * b.norm(dim=1)).any())


def _no_autocast(like: Tensor) -> Any:
    lowered = not like.is_meta and torch.is_autocast_enabled(like.device.type)
    return torch.autocast(like.device.type, enabled=False) if lowered else nullcontext()
