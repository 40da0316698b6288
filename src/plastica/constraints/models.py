"""The three calls on a whole model: `constrain`, `check` and `bake`."""

import copy

import torch
from torch import Tensor, nn

from plastica.constraints.base import Constraint
from plastica.constraints.layers import constrained_weights, set_constrained_weights
from plastica.constraints.selection import Place, Rules, Selection, places, select
from plastica.constraints.weight import ConstrainedWeight
from plastica.errors import InputError

USUAL_INPUT = 0.4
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
    """Hold `model`'s weights to `constraint` from now on, in place. Train it as before, with any optimiser.

    Weights move to the nearest allowed point, or with `reinitialise` to a random one from which training works. Biases
    and normalisations stay free unless they are named. A weight that is tied to a chosen one is constrained with it.

    `only` and `skip` take layer types, layers, names with wildcards, or lists of those. `constraint` may be a mapping
    from the same to a constraint or None, in which the first match decides. If the call fails, nothing has changed.
    """
    starts: dict[Tensor, tuple[Place, ConstrainedWeight, Tensor]] = {}
    for place, own in select(model, constraint, only, skip):
        if place.parameter in starts:
            first, constrained, _ = starts[place.parameter]
            if constrained.requested != own:
                raise InputError(f"{first.name} and {place.name} are one tied weight; give them the same constraint")
            continue
        constrained, w = ConstrainedWeight(own, place.inputs_first), getattr(place.layer, place.own_name).detach()
        if reinitialise:
            w = constrained.as_stored(_drawn(own, constrained.by_units(w), generator), w)
        starts[place.parameter] = place, constrained, constrained.start(w)
    for parameter, (_, _, theta) in starts.items():
        parameter.copy_(theta)
    for place in list(places(model)):
        if place.parameter in starts:
            set_constrained_weights(
                place.layer, constrained_weights(place.layer) | {place.own_name: starts[place.parameter][1]}
            )
    for place, constrained, _ in starts.values() if reinitialise else ():
        _balance_bias(place, constrained)
    return model


def _drawn(constraint: Constraint, like: Tensor, generator: torch.Generator | None) -> Tensor:
    normal = torch.randn(like.shape, generator=generator) * like[0].numel() ** -0.5
    return constraint.fitted(normal).initial(normal).to(like)


def _balance_bias(place: Place, constrained: ConstrainedWeight) -> None:
    """Without it, units with weights of one sign would start always on, or always off."""
    bias = dict(place.layer.named_parameters(recurse=False)).get(place.own_name.replace("weight", "bias"))
    sums = constrained.by_units(getattr(place.layer, place.own_name)).flatten(1).sum(1)
    if bias is not None and bias.shape == sums.shape:
        bias.copy_(-USUAL_INPUT * sums)


class Verdict(dict[str, bool]):
    """Whether each weight obeys, by name. It is true only if all do."""

    def __bool__(self) -> bool:
        return all(self.values())


@torch.no_grad()
def check(
    model: nn.Module, constraint: Rules | None = None, *, only: Selection = None, skip: Selection = None
) -> Verdict:
    """Tests the weights against their own constraints, or, as for a baked or plain model, against `constraint`."""
    if constraint is None:
        chosen = [
            (place, held.constraint)
            for place in places(model)
            if (held := constrained_weights(place.layer).get(place.own_name))
        ]
    else:
        chosen = select(model, constraint, only, skip)
    if not chosen:
        raise InputError("the model has no constrained weights; pass the constraint to check it against")
    weights = (
        ConstrainedWeight(own, place.inputs_first).by_units(getattr(place.layer, place.own_name))
        for place, own in chosen
    )
    return Verdict({place.name: own.contains(w) for (place, own), w in zip(chosen, weights, strict=True)})


def bake[Model: nn.Module](model: Model) -> Model:
    """A plain copy of `model` whose parameters are the constrained weights. It saves and exports without plastica."""
    plain = copy.deepcopy(model)
    for layer in plain.modules():
        if constrained_weights(layer):
            set_constrained_weights(layer, {})
    plain.load_state_dict(model.state_dict())
    return plain
