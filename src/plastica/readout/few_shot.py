"""A ridge readout for a handful of labels, in a metric that samples of other classes give.

Features vary most along a few directions, such as brightness or stroke width, which a handful of labels would mistake
for the classes. So each leading direction, of variance e, is scaled by e^−¼ first. With samples of the classes
themselves that does harm, since their leading directions are what tells them apart.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from plastica.readout import ridge
from plastica.readout.ridge import Fit
from plastica.readout.sums import RidgeSums, Rows

MOST_SAMPLES, SAMPLES_PER_DIRECTION = 2048, 8
POWER = 0.25
UNSCALED = 100.0
"""A variance floor under which the labelled samples' own deviations hardly count."""


class Metric:
    """Of the features `x`, which it takes over."""

    def __init__(self, x: Tensor, floor: float) -> None:
        x -= x.mean(0)
        self.scale = ridge.inverse_deviation(x.square().mean(0), floor)
        x *= self.scale
        count = min(math.ceil(len(x) / SAMPLES_PER_DIRECTION), x.shape[1])
        variances, mixes = (own.flip(-1)[..., :count].to(x.device) for own in torch.linalg.eigh((x @ x.T).cpu()))
        variances = variances.clamp_min(1e-6 * variances[0] + 1e-30)
        self.axes, self.damping = x.T @ (mixes * variances.rsqrt()), 1 - (variances[-1] / variances) ** POWER

    def _damped(self, rows: Tensor) -> Tensor:
        return rows - (rows @ self.axes * self.damping) @ self.axes.T

    def solve(
        self, rows: Rows, origin: Tensor, classes: int, penalty: float | None
    ) -> tuple[Fit, list[dict[str, float]]]:
        """As `ridge.solve`, for `rows` that are measured from `origin`."""
        sums = RidgeSums(len(origin), classes, 0, UNSCALED)
        sums.add(self._damped(rows.x * self.scale), *rows[1:])
        fit, curve = ridge.solve(sums, penalty)
        weight = self._damped(fit.weight.T).T * self.scale[:, None]
        return replace(fit, weight=weight, bias=fit.bias - origin @ weight), curve
