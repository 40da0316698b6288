"""Puts the constraints that a recipe names on its layers."""

import torch
from torch import nn

from plastica import constraints
from plastica.constraints import Chain, Constraint
from plastica.errors import InputError
from plastica.recipes.constraint_names import links


def named(written: str) -> Constraint | None:
    try:
        parts = [getattr(constraints, kind)(*arguments) for kind, arguments in links(written)]
    except TypeError as error:
        raise InputError(f"the constraint {written!r} has the wrong arguments; see docs/constraints.md") from error
    return Chain(*parts) if len(parts) > 1 else next(iter(parts), None)


def hold(layer: nn.Module, written: str, generator: torch.Generator) -> None:
    """Constrain a new layer, from a start that trains."""
    if constraint := named(written):
        constraints.constrain(layer, constraint, reinitialise=True, generator=generator)
