"""Sound as a picture."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError

QUIETEST = 1e-5
"""Power this far below a sample's loudest cell is silence."""


class Spectrogram(nn.Module):
    """Sound as a picture of log power, from −1 for silence to 1 for a sample's loudest cell.

    It takes (samples, channels, time), of any length and padded with NaN, to (samples, channels, bands, frames).

    Parameters
    ----------
    bands : int, default 32
    frames : int, default 32
        They are stretched over each signal's own length.
    size : int, default 256
        The values in each Fourier transform.
    rate : int, optional
        The sampling rate in hertz. With it the bands are on the mel scale, and else even.

    Examples
    --------
    >>> Spectrogram(16, 8, rate=8000)(torch.randn(2, 1, 4000)).shape
    torch.Size([2, 1, 16, 8])
    """

    takes_padding = True
    waves: Tensor
    triangles: Tensor

    def __init__(self, bands: int = 32, frames: int = 32, size: int = 256, rate: int | None = None) -> None:
        super().__init__()
        self.frames, self.size, self.hop = frames, size, max(1, size // 4)
        frequencies = torch.arange(size // 2 + 1, dtype=torch.float64)
        phases = 2 * math.pi / size * frequencies[:, None] * torch.arange(size)
        waves = torch.cat([phases.cos(), phases.sin()]) * torch.hann_window(size)
        self.register_buffer("waves", waves.float()[:, None], persistent=False)
        pitches = (frequencies * rate / size / 700).log1p() if rate else frequencies
        distances = pitches / pitches[-1] * (bands + 1) - torch.arange(1, bands + 1)[:, None]
        self.register_buffer("triangles", _triangles(distances).float(), persistent=False)

    def extra_repr(self) -> str:
        return f"bands={len(self.triangles)}, frames={self.frames}, size={self.size}"

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise InputError(f"a batch of shape {tuple(x.shape)} does not fit; pass (samples, channels, length)")
        lengths = kernels.reference.lengths(x)[:, None, None]
        x = x if torch.compiler.is_compiling() or not x.is_cpu else x[..., : int(lengths.max())]
        x = torch.where(torch.arange(x.shape[2], device=x.device) < lengths, x, 0)
        real, imaginary = F.conv1d(x.flatten(0, 1)[:, None], self.waves, None, self.hop, self.size // 2).chunk(2, 1)
        power = (self.triangles @ (real.square() + imaginary.square())).unflatten(0, (-1, x.shape[1]))
        steps, times = lengths / self.hop / self.frames, torch.arange(power.shape[3], device=x.device)
        distances = (times - (torch.arange(self.frames, device=x.device)[:, None] + 0.5) * steps) / steps.clamp_min(1)
        power = power @ _triangles(distances + 1e4 * (times > lengths // self.hop)).mT[:, None]
        loudest = power.amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
        return 1 - 2 * (power / loudest + QUIETEST).log() / math.log(QUIETEST)


def _triangles(distances: Tensor) -> Tensor:
    """Return weights that fall to 0 at the distance 1, and sum to 1. A row with no cell that near takes its nearest."""
    distances = distances.abs()
    weights = (1 - distances).clamp_min(0) + 1e-6 * (distances == distances.amin(-1, keepdim=True))
    return weights / weights.sum(-1, keepdim=True)
