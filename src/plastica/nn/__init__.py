"""Torch modules for 1, 2 or 3 spatial dimensions. Each takes and returns an ordinary tensor."""

from plastica.nn import rules
from plastica.nn.activations import Rectify, Triangle, WinnersShareAll, WinnerTakesAll
from plastica.nn.branches import Branches
from plastica.nn.competitive import CompetitiveConv, CompetitiveConv1d, CompetitiveConv2d, CompetitiveConv3d
from plastica.nn.conscience import Conscience
from plastica.nn.learners import LocalLearner
from plastica.nn.network import Network
from plastica.nn.pooling import GaussianPool, MaxPool
from plastica.nn.pyramid import Pyramid
from plastica.nn.spectrogram import Spectrogram
from plastica.nn.tally import WinTally
from plastica.nn.whitening import Whitening

__all__ = [
    "Branches",
    "CompetitiveConv",
    "CompetitiveConv1d",
    "CompetitiveConv2d",
    "CompetitiveConv3d",
    "Conscience",
    "GaussianPool",
    "LocalLearner",
    "MaxPool",
    "Network",
    "Pyramid",
    "Rectify",
    "Spectrogram",
    "Triangle",
    "Whitening",
    "WinTally",
    "WinnerTakesAll",
    "WinnersShareAll",
    "rules",
]
