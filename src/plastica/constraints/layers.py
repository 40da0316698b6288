"""Constrained layers, which keep θ as the parameter `free_weight` and give K(θ) as the attribute `weight`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from plastica.constraints.recurrent import shared_signs
from plastica.constraints.weight import ConstrainedWeight
from plastica.errors import InputError

FREE = "free_"


class _Constrained(nn.Module):
    """The mixin that makes a layer's class constrained.

    Its `state_dict` has the plain layer's keys and holds K(θ), so checkpoints load both ways. θ is in the dictionary's
    metadata, which `torch.save` keeps; where that is lost, θ starts again from the weights.
    """

    _constrained_weights: dict[str, ConstrainedWeight]
    _plain: type[nn.Module]

    def extra_repr(self) -> str:
        held = [f"{name}: {constrained.requested}" for name, constrained in self._constrained_weights.items()]
        return ", ".join(filter(None, [self._plain.extra_repr(self), *held]))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self).get("_constrained_weights", ()):
            super().__setattr__(name, value)
        elif value is not (old := getattr(self, name)):
            constrained = self._constrained_weights[name]
            # This is how torch's `fuse_conv_bn_eval` and `fuse_linear_bn_eval` store their result.
            if isinstance(value, nn.Parameter) and not self.training and constrained.is_lossy_rescaling(old, value):
                raise InputError(
                    f"rescaling {name}, as fusing a batch norm does, breaks {constrained.requested}; "
                    "fuse bake(model) instead, or assign a plain tensor to have it projected"
                )
            constrained.assign(getattr(self, FREE + name), value.detach())

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        for name in self._constrained_weights:
            getattr(self, name)
        state = dict(self.__getstate__())
        # A recurrent layer remembers the weights of its last pass, which belong to a graph.
        if "_flat_weights" in state:
            state["_flat_weights"] = [weight.detach() for weight in state["_flat_weights"]]
        return _new_instance, (self._plain, tuple(self._constrained_weights)), state

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        with torch.no_grad():
            weights = {FREE + name: getattr(self, name) for name in self._constrained_weights}
        own: dict[str, Any] = {}
        super()._save_to_state_dict(own, "", keep_vars)
        metadata = getattr(destination, "_metadata", {}).get(prefix[:-1], {})
        for key, tensor in own.items():
            if key in weights and not keep_vars:
                metadata[key] = tensor
                key, tensor = key.removeprefix(FREE), weights[key].detach()
            destination[prefix + key] = tensor

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
        loaded = {}
        for name, constrained in self._constrained_weights.items():
            constrained.invalidate()
            if (w := state.pop(prefix + name, None)) is not None:
                state[prefix + FREE + name] = w  # torch reports a wrong shape
                if w.shape == (theta := getattr(self, FREE + name)).shape:
                    loaded[name] = constrained, w.to(theta)
        share_signs(self, loaded)
        for name, (constrained, w) in loaded.items():
            hint = metadata.get(FREE + name)
            state[prefix + FREE + name] = constrained.fit(w, hint if hint is None else hint.to(w))
        super()._load_from_state_dict(state, prefix, metadata, *rest)


@cache
def _constrained_class(plain: Any, names: tuple[str, ...]) -> type[nn.Module]:
    """Return the subclass of `plain` with these weights constrained. Layers share it, so it is never changed."""

    def computed(name: str) -> property:
        return property(lambda layer: layer._constrained_weights[name].weight(getattr(layer, FREE + name)))

    members = {"_plain": plain} | {name: computed(name) for name in names}
    return type(f"Constrained{plain.__name__}", (_Constrained, plain), members)


def _new_instance(plain: Any, names: tuple[str, ...]) -> nn.Module:
    return object.__new__(_constrained_class(plain, names))


def constrained_weights(layer: nn.Module) -> dict[str, ConstrainedWeight]:
    """Return the layer's own constrained weights, by name."""
    return vars(layer).get("_constrained_weights", {})


def share_signs(layer: nn.Module, new: dict[str, tuple[ConstrainedWeight, Tensor]]) -> None:
    """Set Dale's signs for weights that are about to take `new` values, in agreement with the layer's others."""
    others = {name: held for name, held in constrained_weights(layer).items() if name not in new}
    weights = {name: (held.constraint, getattr(layer, FREE + name).detach()) for name, held in others.items()}
    signs = shared_signs(layer, weights | {name: (held.requested, w.detach()) for name, (held, w) in new.items()})
    for name in signs.keys() & new.keys():
        new[name][0].signs = signs[name].to(new[name][1].device)


def local_parameters(layer: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    """Yield the layer's own parameters under their plain names. A constrained one gives its θ."""
    for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False):
        yield name.removeprefix(FREE) if name.removeprefix(FREE) in constrained_weights(layer) else name, parameter


def set_constrained_weights(layer: nn.Module, wanted: dict[str, ConstrainedWeight]) -> None:
    """Make `wanted` the layer's constrained weights. Parameters keep their identity, their order and their values."""
    renamed = {FREE + name: name for name in constrained_weights(layer)}
    parameters = [(renamed.get(name, name), parameter) for name, parameter in layer._parameters.items()]
    layer._parameters.clear()
    layer._parameters.update({FREE + name if name in wanted else name: parameter for name, parameter in parameters})
    plain: Any = layer._plain if isinstance(layer, _Constrained) else type(layer)
    vars(layer).pop("_constrained_weights", None)
    vars(layer).update({"_constrained_weights": wanted} if wanted else {})
    object.__setattr__(layer, "__class__", _constrained_class(plain, tuple(wanted)) if wanted else plain)
    if isinstance(layer, nn.RNNBase):
        with torch.no_grad():
            layer._init_flat_weights()


@contextmanager
def unconstrained(layer: nn.Module) -> Iterator[None]:
    """Inside this block, the layer is of its plain class, with θ as its weights."""
    held = constrained_weights(layer)
    for name in held:
        free(layer, name)
    if held:
        set_constrained_weights(layer, {})
    try:
        yield
    finally:
        if held:
            set_constrained_weights(layer, held)


def free(layer: nn.Module, name: str = "weight") -> Tensor:
    """Return the tensor that learning changes: θ for a constrained weight, and otherwise the weight.

    Parameters
    ----------
    layer : torch.nn.Module
        The layer that owns the weight. Call `free` again for each change.
    name : str, default="weight"
        The weight's attribute.

    Examples
    --------
    >>> layer = plastica.constrain(nn.Linear(4, 2), constraints.Binary())
    >>> constraints.free(layer) is layer.free_weight
    True
    """
    if name not in constrained_weights(layer):
        return getattr(layer, name)
    getattr(layer, name)
    constrained_weights(layer)[name].invalidate()
    return getattr(layer, FREE + name)
