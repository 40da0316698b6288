"""The network for signals: dilated filters that compete in small groups, and a count of their wins over time."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map
from plastica.kernels.bank import GROUPS, TALLIES, TAPS, UNITS, Band, Bank
from plastica.nn.competitive import CompetitiveConv
from plastica.nn.fusion import Walk
from plastica.nn.whitening import Whitening

MAX_MIXED = 3
POSITIONS = 128
"""The positions of a batch that are learned from."""
SEGMENT_GAIN = 0.6
POSITIONS_PER_AVERAGE = 6
"""A smoothed signal changes slowly, so only about this many positions are counted in the width of its average."""
GOLDEN = 0.6180339887


class WinTally(nn.Module):
    """The layer for signals: dilated filters compete in groups of 8, and their wins are counted over time.

    It takes (samples, channels, time), of any length and padded with NaN, to (samples, `features`). For each dilation,
    some groups look at the signal and as many at its differences, as in HYDRA (Dempster et al. 2023). Groups that saw
    the same patches would learn the same filters, so each has its own view: a mix of up to three channels, whitened, in
    a random subspace, and for every other group without the patch's mean.

    Parameters
    ----------
    in_channels : int
    dilations : sequence of int
    groups : int, default 16
        For each dilation; a multiple of 8.
    subspace : int, default 6
        The dimensions that a group sees of its 9 taps.
    segments : int, default 3
        The parts of the signal that are also counted apart.
    smoothed : bool, default False
        Whether a filter sees the moving average over its dilation, so that nothing between its taps is lost.
    **learning
        For its `CompetitiveConv`.

    Examples
    --------
    >>> net = Network(WinTally(2, dilations=[1, 4], groups=8, segments=1)).fit([batch := torch.randn(5, 2, 60)])
    >>> net(batch).shape
    torch.Size([5, 768])
    """

    takes_padding = True
    learns_from_few_positions = True
    """That is too little work to share among processes."""
    mixes: Tensor

    def __init__(
        self,
        in_channels: int,
        dilations: Sequence[int],
        groups: int = 16,
        subspace: int = 6,
        segments: int = 3,
        smoothed: bool = False,
        **learning: Any,
    ) -> None:
        super().__init__()
        if groups < 1 or groups % GROUPS or min(in_channels, segments, *dilations, len(dilations)) < 1:
            raise InputError(f"groups must be a multiple of {GROUPS}, and all sizes at least 1; change them")
        self.segments, widths = segments, dilations if smoothed else [1] * len(dilations)
        self.bands = [
            Band(dilation, differenced, width, max(1, width // POSITIONS_PER_AVERAGE))
            for dilation, width in zip(dilations, widths, strict=True)
            for differenced in (0, 1)
        ]
        count, generator = groups * len(self.bands), learning.get("generator")
        self.features = count * TALLIES * UNITS * (1 + segments * (segments > 1))
        ranks = torch.rand(count, in_channels, generator=generator).argsort(1)
        mixes = torch.randn(count, in_channels, generator=generator) * (
            ranks <= torch.arange(count)[:, None] // 2 % MAX_MIXED
        )
        self.register_buffer("mixes", F.normalize(mixes))
        seed = int(torch.randint(2**62, (), generator=generator))
        self.whitening = Whitening(count * TAPS, TAPS, dims=1, floor=0.05, outputs=subspace, groups=count, seed=seed)
        self.whitening.batches = 2
        learning = {"rate": 1, "relative": True, "conscience": None} | learning
        self.conv = CompetitiveConv(count * subspace, count * UNITS, 1, groups=count, dims=1, **learning)

    def extra_repr(self) -> str:
        return f"dilations={[band.dilation for band in self.bands[::2]]}, segments={self.segments}"

    def forward(self, x: Tensor) -> Tensor:
        return kernels.reference.tallies(x, self.bank(x))

    def _fused(self, x: Map, walk: Walk, following: list[nn.Module]) -> Map:
        return kernels.backend(x).tallies(kernels.dense(x), self.bank(x))

    def feed_learners(self, x: Tensor, walk: Walk) -> None:
        walk.run(self.children(), self.sampled_patches(x), output=False)

    def bank(self, x: Map) -> Bank:
        """Return the layer's weights in the form that the kernels take, once `x` is known to fit."""
        count, channels = self.mixes.shape
        if len(x.shape) != 3 or x.shape[1] != channels:
            raise InputError(f"a batch of shape {tuple(x.shape)} does not fit; pass (samples, {channels}, length)")
        basis = self._centred(self.whitening.weight.view(count, -1, TAPS))
        basis = torch.cat([basis, self.whitening.bias.view(count, -1, 1)], 2)
        return Bank(
            self.bands, self.mixes, basis, self.conv.filters.reshape(count, UNITS, -1), self.segments, SEGMENT_GAIN
        )

    def taps(self) -> Tensor:
        """Return each unit's weights on its group's signal: (filters, taps). Each group's first unit comes first."""
        bank = self.bank(torch.empty(0, self.mixes.shape[1], 1))
        return (bank.filters @ bank.basis[..., :TAPS]).transpose(0, 1).flatten(0, 1)

    def sampled_patches(self, x: Tensor) -> Tensor:
        """Return what the groups see at some evenly scattered positions: (1, groups × taps, positions)."""
        self.bank(x)
        places = torch.arange(POSITIONS, device=x.device)
        samples = places * len(x) // POSITIONS
        lengths = kernels.reference.lengths(x)[samples, None, None]
        dilation, differenced, width, _ = (
            kernels.to_device(torch.tensor(self.bands), x.device).repeat_interleave(TAPS, 0).T
        )
        taps = torch.arange(len(width), device=x.device) % TAPS - TAPS // 2
        times = (places[:, None, None] * GOLDEN % 1 * lengths).long() + dilation * taps
        lines = kernels.reference.line(kernels.reference.running_sums(x)[samples], lengths, times, width, differenced)
        lines = lines.to(x.dtype).unflatten(2, (-1, TAPS)).permute(2, 1, 3, 0).flatten(2)
        z = self.mixes.view(len(self.bands), -1, x.shape[1]) @ lines
        return self._centred(z.view(-1, TAPS, POSITIONS).mT).mT.reshape(1, -1, POSITIONS)

    def _centred(self, rows: Tensor) -> Tensor:
        """Subtract the mean of the taps in every other group of (groups, anything, taps)."""
        return rows - rows.mean(2, keepdim=True) * (torch.arange(len(rows), device=rows.device) % 2)[:, None, None]
