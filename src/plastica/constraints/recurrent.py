"""Dale's law in a recurrent layer, where one neuron feeds several gates and several weight matrices."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from plastica.constraints.base import Constraint
from plastica.constraints.compose import Chain, PerGate
from plastica.constraints.ranges import Dale, signed_energy
from plastica.errors import InputError


def shared_signs(
    layer: nn.Module, weights: Mapping[str, tuple[Constraint, Tensor]], strict: bool = True
) -> dict[str, Tensor]:
    """Return the column signs of each weight under `Dale`, such that every neuron of `layer` has one sign.

    `weights` maps a name to its constraint and values. Signs that a constraint fixes win, and with `strict` two that
    disagree are an error. The rest move the weights least. A layer that is not recurrent gives an empty result.
    """
    fixed: dict[str, Tensor] = {}
    energy: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
    sources: dict[str, list[str]] = {}
    for name, (constraint, w) in weights.items() if isinstance(layer, nn.RNNBase | nn.RNNCellBase) else ():
        for dale, rows in _dale_rows(constraint, w):
            groups = sources[name] = _source_groups(layer, name)
            for i, (group, columns) in enumerate(zip(groups, rows.chunk(len(groups), 1), strict=True)):
                energy[group] = energy[group] + signed_energy(columns)
                if dale.signs is not None:
                    signs = torch.as_tensor(dale.fitted(rows).signs).cpu().chunk(len(groups))[i]
                elif dale.inhibitory is not None:
                    signs = torch.as_tensor(dale.fitted(columns).signs).cpu()
                else:
                    continue
                if not torch.equal(fixed.setdefault(group, signs), signs) and strict:
                    raise InputError(f"{name} and another weight give one neuron both signs; use one Dale for both")
    chosen = {group: 1 - 2 * (total < 0).float() for group, total in energy.items()} | fixed
    return {name: torch.cat([chosen[group] for group in groups]) for name, groups in sources.items()}


def with_signs(constraint: Constraint, signs: Tensor | None) -> Constraint:
    """Return `constraint` with every `Dale` in it set to `signs`, if they are given."""
    if signs is not None and isinstance(constraint, Chain | PerGate):
        return type(constraint)(*(with_signs(part, signs) for part in constraint.parts))
    return Dale(signs=signs) if signs is not None and isinstance(constraint, Dale) else constraint


def _dale_rows(constraint: Constraint, w: Tensor) -> Iterator[tuple[Dale, Tensor]]:
    """Yield each `Dale` in `constraint`, with the rows of `w` that it applies to."""
    if isinstance(constraint, Dale) and w.ndim == 2:
        yield constraint, w
    elif isinstance(constraint, Chain | PerGate):
        for i, part in enumerate(constraint.parts):
            yield from _dale_rows(part, w.chunk(len(constraint.parts))[i] if isinstance(constraint, PerGate) else w)


def _source_groups(layer: nn.Module, name: str) -> list[str]:
    """Name the equal groups of neurons behind a weight's columns. A hidden state takes its `weight_hh`'s name."""
    if not name.startswith("weight_ih_l"):
        return [name]
    if not (depth := int(name.removeprefix("weight_ih_l").removesuffix("_reverse"))):
        return ["input"]
    return [f"weight_hh_l{depth - 1}{direction}" for direction in ("", "_reverse")[: 1 + bool(layer.bidirectional)]]
