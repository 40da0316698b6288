"""The three calls on a whole model: `constrain`, `check` and `bake`."""

import copy
from collections import defaultdict

import torch
from torch import Tensor, nn

from plastica.constraints.base import Constraint
from plastica.constraints.layers import constrained_weights, set_constrained_weights, share_signs
from plastica.constraints.recurrent import shared_signs, with_signs
from plastica.constraints.selection import ParameterRef, Rules, Selection, parameter_refs, select
from plastica.constraints.weight import ConstrainedWeight
from plastica.errors import InputError

MEAN_INPUT = 0.4
"""The mean of a rectified standard normal. A fresh bias cancels what such inputs add up to."""


@torch.no_grad()
def constrain[Model: nn.Module](
    model: Model,
    constraint: Rules,
    *,
    only: Selection = None,
    skip: Selection = None,
    reinitialise: bool = False,
    generator: torch.Generator | None = None,
) -> Model:
    """Constrain a model's weights in place, and return the model, which trains as before with any optimiser.

    Weights move to the nearest allowed point. Biases and normalisations stay free unless they are named. A weight
    that is tied to a chosen one is constrained with it. If the call fails, nothing has changed.

    Parameters
    ----------
    model : torch.nn.Module
        Any model or layer.
    constraint : Constraint, callable or mapping
        A constraint, a function K, or a mapping from selectors to those or None, in which the first match decides.
    only : str, type, torch.nn.Module or a list of them, optional
        Selectors of the weights to constrain: names with wildcards, layer types or layers.
    skip : str, type, torch.nn.Module or a list of them, optional
        Selectors of the weights to leave as they are.
    reinitialise : bool, default=False
        Draw new weights and biases from which the constrained model trains.
    generator : torch.Generator, optional
        The source of those draws.

    Examples
    --------
    >>> layer = plastica.constrain(nn.Linear(8, 4), constraints.Binary(1))
    >>> layer.weight.unique().tolist()
    [-1.0, 1.0]
    """
    chosen: dict[Tensor, tuple[ParameterRef, ConstrainedWeight]] = {}
    by_layer: dict[nn.Module, dict[str, tuple[ConstrainedWeight, Tensor]]] = defaultdict(dict)
    for ref, own in select(model, constraint, only, skip):
        first, held = chosen.setdefault(ref.parameter, (ref, ConstrainedWeight(own, ref.inputs_first)))
        if first is ref:
            w = getattr(ref.layer, ref.local_name).detach()
            if reinitialise:
                like = held.units_first(w)
                w = held.stored_layout(torch.randn(like.shape, generator=generator) * like[0].numel() ** -0.5, w)
            by_layer[ref.layer][ref.local_name] = held, w
        elif held.requested != own:
            raise InputError(f"{first.name} and {ref.name} are one tied weight; give them the same constraint")
    for layer, weights in by_layer.items():
        share_signs(layer, weights)
    thetas = []
    for ref, held in chosen.values():
        w = by_layer[ref.layer][ref.local_name][1]
        if reinitialise:
            normal = held.units_first(w)
            initial = with_signs(held.requested, held.signs).fitted(normal).initial_weights(normal)
            w = held.stored_layout(initial, w).to(ref.parameter)
        thetas.append(held.fit(w))
    for parameter, theta in zip(chosen, thetas, strict=True):
        parameter.copy_(theta)
    for ref in list(parameter_refs(model)):
        if ref.parameter in chosen:
            added = {ref.local_name: chosen[ref.parameter][1]}
            set_constrained_weights(ref.layer, constrained_weights(ref.layer) | added)
    for ref, held in chosen.values() if reinitialise else ():
        _balance_bias(ref, held)
    return model


def _balance_bias(ref: ParameterRef, constrained: ConstrainedWeight) -> None:
    """Set the bias to cancel the mean input. Otherwise one-signed units would start always on, or always off."""
    bias = dict(ref.layer.named_parameters(recurse=False)).get(ref.local_name.replace("weight", "bias"))
    sums = constrained.units_first(getattr(ref.layer, ref.local_name)).flatten(1).sum(1)
    if bias is not None and bias.shape == sums.shape:
        bias.copy_(-MEAN_INPUT * sums)


class CheckResult(dict[str, bool]):
    """Whether each weight satisfies its constraint, by name. The dictionary is true only if all do."""

    def __bool__(self) -> bool:
        return all(self.values())


@torch.no_grad()
def check(
    model: nn.Module, constraint: Rules | None = None, *, only: Selection = None, skip: Selection = None
) -> CheckResult:
    """Return whether each weight satisfies its constraint, in a dictionary that is true only if all do.

    Parameters
    ----------
    model : torch.nn.Module
        A constrained model, or any model if `constraint` is given.
    constraint : Constraint, callable or mapping, optional
        What to test against, as in `constrain`. By default each weight's own constraint.
    only : str, type, torch.nn.Module or a list of them, optional
        The weights to test against `constraint`.
    skip : str, type, torch.nn.Module or a list of them, optional
        The weights not to test against `constraint`.

    Examples
    --------
    >>> constraints.check(nn.Linear(8, 4), constraints.Binary())
    {'weight': False}
    """
    if constraint is None:
        chosen = [
            (ref, held.constraint)
            for ref in parameter_refs(model)
            if (held := constrained_weights(ref.layer).get(ref.local_name))
        ]
    else:
        chosen = select(model, constraint, only, skip)
    if not chosen:
        raise InputError("the model has no constrained weights; pass the constraint to check it against")
    by_layer: dict[nn.Module, dict[str, tuple[Constraint, Tensor]]] = defaultdict(dict)
    for ref, own in chosen:
        w = ConstrainedWeight(own, ref.inputs_first).units_first(getattr(ref.layer, ref.local_name))
        by_layer[ref.layer][ref.local_name] = own, w
    signs = {layer: shared_signs(layer, weights, strict=False) for layer, weights in by_layer.items()}
    result = CheckResult()
    for ref, own in chosen:
        w = by_layer[ref.layer][ref.local_name][1]
        result[ref.name] = with_signs(own, signs[ref.layer].get(ref.local_name)).contains(w)
    return result


def bake[Model: nn.Module](model: Model) -> Model:
    """Return a plain copy of a model with the constrained weights as parameters, which loads without plastica.

    Parameters
    ----------
    model : torch.nn.Module
        The constrained model, which is left as it is.

    Examples
    --------
    >>> plastica.bake(plastica.constrain(nn.Linear(8, 4), constraints.Binary()))
    Linear(in_features=8, out_features=4, bias=True)
    """
    plain = copy.deepcopy(model)
    for layer in plain.modules():
        if constrained_weights(layer):
            set_constrained_weights(layer, {})
    plain.load_state_dict(model.state_dict())
    return plain
