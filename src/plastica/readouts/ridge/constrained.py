"""A ridge readout whose weights satisfy a constraint.

Rounding the free solution W₀ would ruin it, since its weights cancel each other finely. So we look for the allowed Z
whose scores are closest to W₀'s, by the alternating direction method of multipliers, with H the features' Gram matrix:

    W ← W₀ + ρ (H + ρ)⁻¹ (Z − U − W₀),    Z ← nearest(W + U),    U ← U + W − Z.

Adding one number to all of a feature's weights changes no answer, so that is left free. Weights of one sign then cost
nothing, and few levels cost less.
"""

from dataclasses import replace

import torch
from torch import Tensor

from plastica.constraints import Constraint
from plastica.progress import track
from plastica.readouts.base import LinearFit
from plastica.readouts.ridge.solver import Problem

STRENGTHS = 0.02, 0.1, 0.5, 2.5
"""The values of ρ in turn, as multiples of H's usual diagonal."""
ROUNDS = 20
"""For each ρ."""


def _centred(weight: Tensor) -> Tensor:
    return weight - weight.mean(1, keepdim=True)


def constrained_fit(problem: Problem, fit: LinearFit, constraint: Constraint) -> LinearFit:
    """Return the fit gain · Z that is closest to `fit`, where Z satisfies `constraint`."""
    gain = float(_centred(fit.weight).norm()) / len(fit.bias) ** 0.5 or 1.0
    constraint = constraint.fitted(fit.weight.T / gain)

    def nearest(weight: Tensor, shift: Tensor) -> Tensor:
        for _ in range(3):
            allowed = constraint.nearest((weight + shift).T).T
            shift = (allowed - weight).mean(1, keepdim=True)
        return allowed

    # A constraint that fixes the weights' size leaves the scores' size to the gain.
    for _ in range(3):
        target = _centred(fit.weight) / gain
        z = nearest(target, target.new_zeros(len(target), 1))
        gain *= float((target.norm() / _centred(z).norm()).nan_to_num(1, 1).clamp(1e-3, 1e3)) or 1
    target, best = _centred(fit.weight) / gain, (torch.inf, z)
    for strength in track(STRENGTHS, "Constraining the readout", len(STRENGTHS)):
        shrink, u = problem.shrinkage(strength), torch.zeros_like(z)
        for _ in range(ROUNDS):
            w = target + shrink(_centred(z) - u - target)
            z = nearest(w + u, z.mean(1, keepdim=True))
            u += w - _centred(z)
            best = min(best, (float(problem.scores(_centred(z) - target).norm()), z), key=lambda pair: pair[0])
    z = best[1]
    change = gain * z - fit.weight
    held_out = fit.held_out._replace(x=fit.held_out.x + problem.scores(_centred(change)))
    return replace(fit, weight=z, gain=gain, bias=fit.bias - problem.centre @ change, held_out=held_out)
