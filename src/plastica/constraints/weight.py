"""Keeps one weight equal to K(θ), and computes K only when θ has changed."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active

from plastica.constraints.base import Constraint
from plastica.errors import InputError

WATCHED = 128
"""Writes through `.data` leave no trace in torch. On a processor, about this many entries are compared to catch
them."""


class _Watch:
    """Tells whether a tensor has been written to."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.state = tensor, (tensor._version, tensor.data_ptr(), tensor.dtype)
        gap = tensor.numel() // WATCHED | 1
        self.sample = tensor.detach().as_strided((tensor.numel() // gap,), (gap,)) if tensor.is_cpu else None
        self.values = self.sample if self.sample is None else self.sample.clone()

    def changed(self) -> bool:
        tensor = self.tensor
        if self.state != (tensor._version, tensor.data_ptr(), tensor.dtype):
            return True
        return self.sample is not None and not torch.equal(self.sample, self.values)  # type: ignore[arg-type]


class _Through(torch.autograd.Function):
    """Joins a finished w to θ. It frees nothing in its backward pass, so one w serves any number of those."""

    @staticmethod
    def forward(ctx: Any, theta: Tensor, w: Tensor, constrained: ConstrainedWeight) -> Tensor:
        ctx.theta, ctx.w, ctx.constrained = theta, w, constrained
        return w.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        ctx.constrained.forget()
        return ctx.constrained.pull_back(gradient, ctx.theta, ctx.w), None, None


class _Traceable(torch.autograd.Function):
    """The same in the slower form that `torch.func` and `torch.compile` take."""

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
    """One weight's constraint, and its last K(θ). Tied weights share one.

    `requested` is the constraint as it was given, and `constraint` the same once fitted to this weight.
    """

    def __init__(self, requested: Constraint, inputs_first: bool) -> None:
        self.requested = self.constraint = requested
        self.inputs_first = inputs_first
        self._kept: tuple[_Watch, _Watch] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def by_units(self, tensor: Tensor) -> Tensor:
        """A view with the units first, as constraints take it."""
        if tensor.ndim < 2:
            return tensor.view(1, -1)
        return tensor.transpose(0, 1) if self.inputs_first else tensor

    def as_stored(self, by_units: Tensor, like: Tensor) -> Tensor:
        """`by_units` undone."""
        return by_units.view(like.shape) if like.ndim < 2 else self.by_units(by_units)

    def weight(self, theta: Tensor) -> Tensor:
        """K(θ). A weight that was changed in place since the last call counts as assigned."""
        graph = theta.requires_grad and torch.is_grad_enabled()
        if type(theta) is not nn.Parameter or torch.compiler.is_compiling() or _are_functorch_transforms_active():
            w = self.as_stored(self.constraint.weight(self.by_units(theta.detach())), theta)
            return _Traceable.apply(theta, w, self) if graph else w
        if (kept := self._kept) and kept[0].tensor is theta:
            w = kept[1].tensor
            if kept[1].changed():
                self.assign(theta, w.detach(), theta.detach())
            elif not kept[0].changed() and (w.requires_grad == graph or not torch.is_grad_enabled()):
                return w
        # Tensors made in inference mode could not be watched.
        with (
            torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext(),
            _full_precision(theta),
        ):
            w = self.as_stored(self.constraint.settle(self.by_units(theta.data)), theta)
            w = w if w.stride() == theta.stride() else torch.empty_like(theta).copy_(w)
            w = _Through.apply(theta, w, self) if graph else w
            self._kept = _Watch(theta), _Watch(w)
        return w

    def forget(self) -> None:
        """For whoever changes θ in a way that torch cannot see."""
        self._kept = None

    def pull_back(self, gradient: Tensor, theta: Tensor, w: Tensor) -> Tensor:
        """θ's gradient, from w's."""
        if type(self.constraint).pull_back is Constraint.pull_back:
            return gradient
        with _full_precision(theta):
            slope = self.constraint.pull_back(*map(self.by_units, (gradient.to_dense(), theta, w)))
        return self.as_stored(slope, theta).to_sparse(1) if gradient.is_sparse else self.as_stored(slope, theta)

    def start(self, w: Tensor, hint: Tensor | None = None) -> Tensor:
        """Fits the constraint to `w`, and returns the θ of the nearest allowed point: `hint`, if that gives `w`."""
        if not w.isfinite().all():
            raise InputError("a weight holds NaN or inf, which no constraint can project; mend or reinitialise it")
        with torch.no_grad(), _full_precision(w):
            if hint is not None and hint.shape == w.shape:
                self.constraint = self.requested.fitted(self.by_units(hint))
                if torch.equal(self.constraint.weight(self.by_units(hint)), self.by_units(w)):
                    return hint
            self.constraint = self.requested.fitted(self.by_units(w))
            return self.as_stored(self.constraint.inverse(self.by_units(w)), w)

    def assign(self, theta: Tensor, w: Tensor, hint: Tensor | None = None) -> None:
        """Move θ to the allowed point nearest to `w`."""
        self.forget()
        theta.data.copy_(self.start(w.to(theta), hint))


def _full_precision(like: Tensor) -> Any:
    lowered = not like.is_meta and torch.is_autocast_enabled(like.device.type)
    return torch.autocast(like.device.type, enabled=False) if lowered else nullcontext()
