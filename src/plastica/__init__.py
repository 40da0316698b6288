"""Brain-like deep learning: convolutional features by competition, without labels or backpropagation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plastica.errors import InputError

if TYPE_CHECKING:
    from plastica import constraints, nn
    from plastica.constraints import bake, constrain
    from plastica.estimators import CompetitiveClassifier, CompetitiveFeatures, CompetitiveRegressor, load
    from plastica.recipes.builder import network

__all__ = [
    "CompetitiveClassifier",
    "CompetitiveFeatures",
    "CompetitiveRegressor",
    "InputError",
    "bake",
    "constrain",
    "constraints",
    "load",
    "network",
    "nn",
]

# Imported on first use, so that `plastica --help` does not wait for torch.
_HOMES = {
    "CompetitiveClassifier": "plastica.estimators",
    "CompetitiveFeatures": "plastica.estimators",
    "CompetitiveRegressor": "plastica.estimators",
    "bake": "plastica.constraints",
    "constrain": "plastica.constraints",
    "load": "plastica.estimators",
    "network": "plastica.recipes.builder",
}


def __getattr__(name: str) -> Any:
    if name in ("constraints", "nn"):
        return import_module(f"plastica.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'plastica' has no attribute {name!r}")
