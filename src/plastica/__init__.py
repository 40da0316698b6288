"""Brain-like deep learning: convolutional features by competition, without labels or backpropagation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from plastica.errors import InputError

if TYPE_CHECKING:
    from plastica import nn
    from plastica.estimators import CompetitiveClassifier, CompetitiveFeatures, load
    from plastica.recipes.builder import network

__all__ = ["CompetitiveClassifier", "CompetitiveFeatures", "InputError", "load", "network", "nn"]

# Imported on first use, so that `plastica --help` does not wait for torch.
_HOMES = {
    "CompetitiveClassifier": "plastica.estimators",
    "CompetitiveFeatures": "plastica.estimators",
    "load": "plastica.estimators",
    "network": "plastica.recipes.builder",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("plastica.nn")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'plastica' has no attribute {name!r}")
