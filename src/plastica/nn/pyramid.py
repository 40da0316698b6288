"""The network for real pictures: two competitive layers at three scales, pooled over the whole picture."""

import math
from functools import reduce
from operator import add
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map, Shape, reference
from plastica.kernels.reference import FIRST_SIZE, GRID, MIN_SIDE, SECOND_SIZE, STRIDE, LevelFilters
from plastica.nn.arguments import full_precision
from plastica.nn.competitive import CompetitiveConv
from plastica.nn.conscience import Conscience
from plastica.nn.fusion import Walk
from plastica.nn.whitening import Whitening

LEVELS, SUMMARIES = ("fine", "middle", "coarse"), ("peak", "match", "novelty", "mean")
MIXES = {
    "general": ((1, 0.7, 0.5), (2, 1, 1, 0.5), 1.5),
    "flaws": ((1, 0.5, 0.25), (1, 0, 1, 0), 0),
    "textures": ((1, 1, 1), (1, 1, 0.5, 1), 3),
    "layout": ((1, 1, 1), (1, 1, 0, 1), 18),
}
"""Weights of the levels, of the summaries and of the grid. A part's share of the variance is its level's weight times
its summary's."""
COARSE_SIDE = 64
"""The coarsest level of a large picture has about this many pixels a side."""
MAX_FIRST_COMPONENTS = 32
PATCHES = 1600
"""Of each level of a batch, each layer learns from this many."""
CROP_POSITIONS = 5
"""The second layer's patches come in squares of this side, which share the first layer's work."""
PLASTIC = 1.32471795724
"""Multiples of 1 / PLASTIC and 1 / PLASTIC² cover a square evenly."""
SHARPNESS = 3
"""A position shows a maximum's evidence by its share of that maximum, to this power."""


class Pyramid(nn.Module):
    """The layer for real pictures: two competitive layers see each picture at three scales, and are pooled over it.

    It takes (samples, channels, height, width), standardised and with sides of at least 23, to (samples, `features`).
    The levels share their filters. The first layer's units compete for whitened 4×4 patches, and both polarities of
    their responses are pooled to a quarter of the size. The second layer's compete for whitened 3×3 patches of that.
    For each level, polarity and second unit, the features are:

    - `peak`, its largest response;
    - `match`, its largest cosine with a patch, which ignores contrast;
    - `novelty`, its largest response times sin⁸ of the angle from the patch to the nearest unit. What the units have
      learned counts for little here, so a small flaw stands out in a busy picture;
    - `mean`, the root mean square of its cosines' excess over 0.25.

    Last comes `grid`, the peak over all levels in each of 3×3 cells. The unit is the fastest axis of every part, so a
    layer with fewer units has `features` in proportion, and the same ones but for their novelty.

    Parameters
    ----------
    in_channels : int
    units : int, default 256
        Of the second layer.
    components : int, default 64
        Of the second layer's patches, after whitening. They decide the time more than the units do.
    first_units : int, default 32
    **learning
        For both `CompetitiveConv`. About 60 steps suit the defaults. A step samples a fixed number of patches.

    Attributes
    ----------
    parts : dict of str to int
        The number of features in each part, in their order.
    mixes : dict of str to dict of str to float
        Candidate multipliers for the parts' standardised features, each with a mean square of 1. The safest is first.

    Examples
    --------
    >>> net = Network(Pyramid(3, units=32), steps=2).fit([batch := torch.randn(4, 3, 70, 100)])
    >>> net(batch).shape
    torch.Size([4, 1344])
    >>> net[0].evidence(batch, torch.randn(4, 1344)).shape
    torch.Size([4, 70, 100])
    """

    learns_from_few_positions = True

    def __init__(
        self, in_channels: int, units: int = 256, components: int = 64, first_units: int = 32, **learning: Any
    ) -> None:
        super().__init__()
        if min(in_channels, units, components, first_units) < 1:
            raise InputError("a pyramid needs at least 1 channel, unit and component; change its sizes")
        self.in_channels, self.units = in_channels, units
        learning = {"rate": 0.7, "relative": True, "conscience": Conscience("adaptive", rate=0.003), **learning}
        first_components = min(MAX_FIRST_COMPONENTS, in_channels * FIRST_SIZE**2)
        # Brightness has most of a patch's variance, so a usual floor would leave the fine detail faint.
        self.first_whitening = Whitening(in_channels, first_components, FIRST_SIZE, floor=0.001)
        self.first_conv = CompetitiveConv(first_components, first_units, 1, signed=True, **learning)
        self.second_whitening = Whitening(2 * first_units, components, SECOND_SIZE)
        self.second_conv = CompetitiveConv(components, units, 1, signed=True, **learning)
        self.first_whitening.batches = self.second_whitening.batches = 8
        self.parts = {f"{level} {summary}": 2 * units for level in LEVELS for summary in SUMMARIES}
        self.parts["grid"] = GRID**2 * 2 * units
        self.features = sum(self.parts.values())
        self.mixes = {name: self._multipliers(*weights) for name, weights in MIXES.items()}

    def forward(self, x: Tensor) -> Tensor:
        return self._features(x, reference)

    def _fused(self, x: Map, walk: Walk, following: list[nn.Module]) -> Map:
        x = kernels.dense(x)
        return self._features(x, kernels.backend(x))

    def feed_learners(self, x: Tensor, walk: Walk) -> None:
        first, second = [self.first_whitening, self.first_conv], [self.second_whitening, self.second_conv]
        if any(map(walk.concerns, first)):
            walk.run(first, self._crops(x, FIRST_SIZE, PATCHES), output=False)
        if any(map(walk.concerns, second)):
            crops = self._crops(
                x, reference.padded_side(CROP_POSITIONS + SECOND_SIZE - 1), PATCHES // CROP_POSITIONS**2
            )
            walk.run(second, reference.first_layer(crops, self.level_filters()), output=False)

    @torch.no_grad()
    @full_precision()
    def evidence(self, x: Tensor, weights: Tensor) -> Tensor:
        """Return where each picture speaks for the score `weights` · features, as (samples, height, width).

        `weights` is (samples, features), for features as this layer gives them. Every maximum adds its term of the
        score wherever it is reached or nearly so. Means have no place of their own, and are left out.
        """
        features = self._features(x, kernels.backend(x))
        if weights.shape != features.shape:
            raise InputError(f"weights of shape {tuple(weights.shape)} do not fit; pass {tuple(features.shape)}")
        gains = weights.to(features) / features.clamp_min(reference.ROOT_FLOOR) ** (SHARPNESS - 1)
        pooled, grid = gains.split([self.features - self.parts["grid"], self.parts["grid"]], 1)
        pooled, grid = pooled.unflatten(1, (len(LEVELS), len(SUMMARIES), -1)), grid.unflatten(1, (GRID, GRID, -1))
        maps, filters = x.new_zeros(len(x), *x.shape[2:]), self.level_filters()
        for level, factors in enumerate(self.factors(x.shape[1:])):
            edges = reference.cell_edges(reference.pooled_shape(x.shape[2:], factors)[1])
            cells = kernels.to_device(torch.arange(GRID).repeat_interleave(torch.tensor(edges).diff()), x.device)
            for sample, picture in enumerate(x.split(1)):
                strips = []
                for row, strip in reference.second_layer(kernels.backend(x).shrink(picture, factors), filters):
                    powers = torch.cat(strip[:-1]) ** SHARPNESS
                    anywhere = torch.einsum("su,suyx->yx", pooled[sample, level, :-1], powers)
                    strips.append(anywhere + torch.einsum("xu,uyx->yx", grid[sample, row, cells], powers[0]))
                maps[sample] += _over_pixels(torch.cat(strips), factors)[: x.shape[2], : x.shape[3]]
        return maps

    def level_filters(self) -> LevelFilters:
        """Return the layer's weights in the form that the kernels take."""
        units, first, second = self.first_conv.filters.flatten(1), self.first_whitening, self.second_whitening
        folded = (units @ first.weight.flatten(1)).unflatten(1, first.weight.shape[1:])
        return LevelFilters(folded, units @ first.bias, second.weight, second.bias, self.second_conv.filters)

    def factors(self, shape: Shape) -> list[Shape]:
        """Return how many times each level is smaller than a picture of (channels, height, width), down and across."""
        if len(shape) != 3 or shape[0] != self.in_channels or min(shape[1:]) < MIN_SIDE:
            raise InputError(
                f"samples of shape {tuple(shape)} do not fit this layer; pass (samples, {self.in_channels}, height, "
                f"width), channels first, with sides of at least {MIN_SIDE}"
            )
        sides = [int(side) for side in shape[1:]]
        ratio = max(2, round(math.sqrt(math.sqrt(math.prod(sides)) / COARSE_SIDE)))
        return [tuple(min(ratio**k, (side - 1) // (MIN_SIDE - 1)) for side in sides) for k in range(len(LEVELS))]

    def multiply_adds(self, shape: Shape) -> int:
        """Return the multiply-adds of the convolutions for one picture of (channels, height, width)."""
        first, _, basis, _, second = (weight.numel() for weight in self.level_filters())
        return sum(
            first * math.prod(reference.padded_side(side) - FIRST_SIZE + 1 for side in sides)
            + (basis + second) * math.prod(side - SECOND_SIZE + 1 for side in sides)
            for sides in (reference.pooled_shape(shape[1:], factors) for factors in self.factors(shape))
        )

    def _features(self, x: Tensor, backend: Any) -> Tensor:
        filters, parts, grids = self.level_filters(), [], []
        for factors in self.factors(x.shape[1:]):
            cells = backend.cell_summaries(x, factors, filters).flatten(1, 2)
            sides = reference.pooled_shape(x.shape[2:], factors)
            # Added one by one, since the rounding of torch's sum depends on the tensor's shape.
            means = reduce(add, cells[:, :, -1].unbind(1)) / math.prod(side - SECOND_SIZE + 1 for side in sides)
            parts += [cells[:, :, :-1].amax(1).flatten(1), (means + reference.LENGTH_FLOOR).sqrt()]
            grids.append(cells[:, :, 0].flatten(1))
        return torch.cat([*parts, torch.stack(grids).amax(0)], 1)

    def _crops(self, x: Tensor, side: int, count: int) -> Tensor:
        """Return `count` evenly scattered squares from each level, smaller than `side` if a level is."""
        pyramid = [kernels.backend(x).shrink(x, factors) for factors in self.factors(x.shape[1:])]
        side, crops = min(side, *pyramid[-1].shape[2:]), []
        for places, level in zip(torch.arange(len(LEVELS) * count, device=x.device).split(count), pyramid, strict=True):
            squares = level.unfold(2, side, 1).unfold(3, side, 1)
            rows, columns = ((places / PLASTIC**axis % 1 * squares.shape[1 + axis]).long() for axis in (1, 2))
            crops.append(squares[places * len(x) // count % len(x), :, rows, columns])
        return torch.cat(crops)

    def _multipliers(self, by_level: tuple[float, ...], by_summary: tuple[float, ...], grid: float) -> dict[str, float]:
        shares = [*(level * summary for level in by_level for summary in by_summary), grid]
        return {
            part: math.sqrt(share / sum(shares) * self.features / size)
            for (part, size), share in zip(self.parts.items(), shares, strict=True)
        }


def _over_pixels(positions: Tensor, factors: Shape) -> Tensor:
    """Stretch a map of the second layer's positions, so that each lies on the centre of the pixels that it sees."""
    seen = reference.padded_side(SECOND_SIZE)
    margin = seen // STRIDE // 2
    # The margins, where no position is centred, get half of the nearest one's value.
    padded = torch.add(*(F.pad(positions[None, None] / 2, [margin] * 4, mode) for mode in ("constant", "replicate")))
    stretched = F.interpolate(padded, scale_factor=[STRIDE * factor for factor in factors], mode="bilinear")
    top, left = (factor * (STRIDE * (2 * margin + 1) - seen) // 2 for factor in factors)
    return stretched[0, 0, top:, left:]
