"""A ridge readout for a handful of labels, in a metric that samples of other classes give.

Features vary most along a few directions, such as brightness or stroke width, which a handful of labels would mistake
for the classes. So each leading direction, of variance e, is scaled by e^−¼ first. With samples of the classes
themselves that does harm, since their leading directions are what tells them apart.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from plastica.readouts.base import LinearFit, Rows
from plastica.readouts.ridge import solver
from plastica.readouts.ridge.sums import RidgeSums

MAX_SAMPLES, SAMPLES_PER_DIRECTION = 2048, 8
POWER = 0.25
UNSCALED = 100.0
"""A variance floor under which the labelled samples' own deviations hardly count."""


class Metric:
    """The scaling that the features `x` of other classes give. It overwrites `x`."""

    def __init__(self, x: Tensor, floor: float) -> None:
        x -= x.mean(0)
        self.scale = solver.inverse_deviation(x.square().mean(0), floor)
        x *= self.scale
        count = min(math.ceil(len(x) / SAMPLES_PER_DIRECTION), x.shape[1])
        variances, mixes = (own.flip(-1)[..., :count].to(x.device) for own in torch.linalg.eigh((x @ x.T).cpu()))
        variances = variances.clamp_min(1e-6 * variances[0] + 1e-30)
        self.axes, self.damping = x.T @ (mixes * variances.rsqrt()), 1 - (variances[-1] / variances) ** POWER

    def _damped(self, rows: Tensor) -> Tensor:
        return rows - (rows @ self.axes * self.damping) @ self.axes.T

    def solve(self, sums: RidgeSums) -> LinearFit:
        """Return the fit in this metric to the rows of `sums`."""
        rows = Rows.concatenate(sums.rows)
        fit = solver.fit_rows(
            sums, rows._replace(x=self._damped(rows.x * self.scale)), mixed=False, variance_floor=UNSCALED
        )
        weight = self._damped(fit.weight.T).T * self.scale[:, None]
        return replace(fit, weight=weight, bias=fit.bias - sums.origin @ weight)
