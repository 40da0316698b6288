"""What a poor sensor does to samples whose values go from 0 to 1."""

import math

import torch
from torch import Tensor


def noisy(x: Tensor, deviation: float, generator: torch.Generator) -> Tensor:
    return (x + deviation * torch.randn(x.shape, generator=generator).to(x.device)).clamp(0, 1)


def blurred(x: Tensor, deviation: float) -> Tensor:
    """Blur by a Gaussian, of which only the part inside the sample counts."""
    for side in x.shape[2:]:
        cells = torch.arange(side, device=x.device)
        x = x.movedim(2, -1) @ (-(((cells[:, None] - cells) / deviation / math.sqrt(2)) ** 2)).softmax(0)
    return x
