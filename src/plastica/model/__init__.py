"""The fitted predictor: preprocessing, feature layers and readout."""

from plastica.model.model import Model

__all__ = ["Model"]
