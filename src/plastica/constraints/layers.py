"""A constrained layer is its old self with θ as the parameter `free_weight`, and K(θ) as the attribute `weight`."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from plastica.constraints.weight import ConstrainedWeight

FREE = "free_"


class _Constrained(nn.Module):
    """Its `state_dict` has the plain layer's keys and the weights that obey, so checkpoints pass both ways. θ travels
    in the dictionary's metadata, which `torch.save` keeps; where that is lost, θ starts again from the weights."""

    _constrained_weights: dict[str, ConstrainedWeight]
    _plain: type[nn.Module]

    def extra_repr(self) -> str:
        held = [f"{name}: {constrained.requested}" for name, constrained in self._constrained_weights.items()]
        return ", ".join(filter(None, [self._plain.extra_repr(self), *held]))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self).get("_constrained_weights", ()):
            super().__setattr__(name, value)
        elif value is not getattr(self, name):
            self._constrained_weights[name].assign(getattr(self, FREE + name), value.detach())

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        for name in self._constrained_weights:
            getattr(self, name)
        state = dict(self.__getstate__())
        # A recurrent layer remembers the weights of its last pass, which belong to a graph.
        if "_flat_weights" in state:
            state["_flat_weights"] = [weight.detach() for weight in state["_flat_weights"]]
        return _blank, (self._plain, tuple(self._constrained_weights)), state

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
        for name, constrained in self._constrained_weights.items():
            theta, key = getattr(self, FREE + name), prefix + FREE + name
            if (w := state.pop(prefix + name, None)) is not None:
                hint = metadata.get(FREE + name)
                fits = w.shape == theta.shape
                state[key] = constrained.start(w.to(theta), hint if hint is None else hint.to(theta)) if fits else w
            constrained.forget()
        super()._load_from_state_dict(state, prefix, metadata, *rest)


@cache
def _class_for(plain: Any, names: tuple[str, ...]) -> type[nn.Module]:
    """Classes are shared and never changed, so nothing done to one layer reaches its copies."""

    def computed(name: str) -> property:
        return property(lambda layer: layer._constrained_weights[name].weight(getattr(layer, FREE + name)))

    members = {"_plain": plain} | {name: computed(name) for name in names}
    return type(f"Constrained{plain.__name__}", (_Constrained, plain), members)


def _blank(plain: Any, names: tuple[str, ...]) -> nn.Module:
    return object.__new__(_class_for(plain, names))


def constrained_weights(layer: nn.Module) -> dict[str, ConstrainedWeight]:
    """The layer's own constrained weights, by name."""
    return vars(layer).get("_constrained_weights", {})


def own_weights(layer: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    """The layer's own parameters under their plain names. A constrained one gives its θ."""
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
    object.__setattr__(layer, "__class__", _class_for(plain, tuple(wanted)) if wanted else plain)
    if isinstance(layer, nn.RNNBase):
        with torch.no_grad():
            layer._init_flat_weights()


def free(layer: nn.Module, name: str = "weight") -> Tensor:
    """What learning changes: the weight's θ if it is constrained, and else the weight. Take it anew for each change."""
    if name not in constrained_weights(layer):
        return getattr(layer, name)
    getattr(layer, name)
    constrained_weights(layer)[name].forget()
    return getattr(layer, FREE + name)
