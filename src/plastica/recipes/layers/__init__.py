"""The tables of a recipe's `layers`. A new layer is one class, and one name in `AnyLayer`."""

from typing import Annotated

from pydantic import Field

from plastica.recipes.layers.fixed import GlobalPool, MaxPool, Rectify, Smooth, Spectrogram, Tap, Triangle
from plastica.recipes.layers.gradient import Convolution, Dense, DenseBlock
from plastica.recipes.layers.local import Competitive, Graded, Standardise, Tally, Whiten
from plastica.recipes.layers.pictures import Pretrained, Pyramid

type AnyLayer = Annotated[
    (Competitive | Graded | Standardise | Tally | Whiten)
    | (GlobalPool | MaxPool | Rectify | Smooth | Spectrogram | Tap | Triangle)
    | (Pretrained | Pyramid)
    | (Convolution | Dense | DenseBlock),
    Field(discriminator="type"),
]
