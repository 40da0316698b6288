"""Weight constraints for any torch module: a layer keeps free parameters θ, and computes with w = K(θ)."""

from plastica.constraints.base import Constraint
from plastica.constraints.compose import Chain, PerGate
from plastica.constraints.layers import free
from plastica.constraints.levels import Binary, Levels, SignedByte, Ternary, ZeroOne
from plastica.constraints.membrane import Membrane
from plastica.constraints.models import bake, check, constrain
from plastica.constraints.orthogonal import Orthogonal
from plastica.constraints.packing import load_packed, save_packed
from plastica.constraints.ranges import Bounded, Dale, Negative, Positive
from plastica.constraints.rows import NOfM, Simplex, TopK, UnitNorm
from plastica.constraints.smooth import Custom, NegativeQuadratic, PositiveQuadratic, Tanh

__all__ = [
    "Binary",
    "Bounded",
    "Chain",
    "Constraint",
    "Custom",
    "Dale",
    "Levels",
    "Membrane",
    "NOfM",
    "Negative",
    "NegativeQuadratic",
    "Orthogonal",
    "PerGate",
    "Positive",
    "PositiveQuadratic",
    "SignedByte",
    "Simplex",
    "Tanh",
    "Ternary",
    "TopK",
    "UnitNorm",
    "ZeroOne",
    "bake",
    "check",
    "constrain",
    "free",
    "load_packed",
    "save_packed",
]
