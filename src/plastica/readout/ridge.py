"""Ridge regression onto one-hot targets, on standardised features, with the penalty chosen by leave-one-out.

For a linear fit, leaving sample i out turns its residual r into r / (1 − h), where h is its leverage. So one
factorisation gives a penalty's exact leave-one-out error, and those scores also calibrate the probabilities.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.errors import InputError
from plastica.progress import track
from plastica.readout import panels
from plastica.readout.sums import DUAL_SHARE, PROBE, RidgeSums, Rows

VARIANCE_FLOOR = 0.01
"""Added to each feature's variance, as a share of the mean one, so that nearly dead features are not blown up."""
STRIDE = 4.0
"""The factor between one penalty and the next."""


@dataclass(frozen=True)
class Fit:
    """Scores are x · weight + bias."""

    weight: Tensor
    bias: Tensor
    penalty: float
    held_out: Tensor
    """The scores that the probe's samples get when each is left out."""
    labels: Tensor
    weights: Tensor

    @property
    def squared_error(self) -> float:
        errors = (self.held_out - F.one_hot(self.labels, len(self.bias))).square().sum(1)
        return float((errors @ self.weights / self.weights.sum()).nan_to_num(math.inf))

    @property
    def error(self) -> float:
        return float(self.weights[self.held_out.argmax(1) != self.labels].sum() / self.weights.sum())


def inverse_deviation(variance: Tensor) -> Tensor:
    return (variance.clamp_min(0) + VARIANCE_FLOOR * variance.mean().clamp_min(0) + 1e-12).rsqrt()


class Problem:
    """The standardised equations: in the features' space from the Gram matrix, or in the samples' from the rows."""

    def __init__(self, sums: RidgeSums) -> None:
        if not sums.count:
            raise InputError("every sample has the weight 0; give some class a positive weight")
        self.dual = sums.count <= max(DUAL_SHARE * sums.features, 2) and not sums.gram
        self.origin, self.features, self.count = sums.origin, sums.features, sums.count
        if self.dual:
            self._from_rows(Rows.joined(sums.pending), sums.classes)
        else:
            sums.fold()
            self._from_gram(sums)

    def _from_rows(self, rows: Rows, classes: int) -> None:
        self.total = rows.weights.sum()
        targets, shares, self.roots = (
            F.one_hot(rows.labels, classes).to(rows.x),
            rows.weights / self.total,
            rows.weights.sqrt(),
        )
        self.mean, self.prior = shares @ rows.x, shares @ targets
        self.z = rows.x - self.mean
        parts = zip(shares.split(256), self.z.split(256), strict=True)
        self.scale = inverse_deviation(torch.stack([share @ z.square() for share, z in parts]).sum(0))
        self.z.mul_(self.scale).mul_(self.roots[:, None])
        self.matrix = panels.zeros(len(self.z), self.z)
        panels.add_gram(self.matrix, self.z.T)
        # Centring leaves the matrix singular along the intercept. This fills that direction in; `fit` takes it out.
        panels.add_gram(self.matrix, math.sqrt(self.z.shape[1]) * self.roots[None])
        self.right = (targets - self.prior) * self.roots[:, None]
        self.places = rows.lots.argsort()[:PROBE]
        self.labels, self.weights = rows.labels[self.places], rows.weights[self.places]
        self.probe = self.z.new_zeros(len(self.places), len(self.z)).scatter_(1, self.places[:, None], 1.0)

    def _from_gram(self, sums: RidgeSums) -> None:
        self.total = sums.totals.sum()
        self.mean, self.prior = sums.cross.sum(1) / self.total, sums.totals / self.total
        self.scale = inverse_deviation(panels.diagonal(sums.gram) / self.total - self.mean.square())
        self.matrix = sums.gram
        self.right = (sums.cross - self.mean.outer(sums.totals)) * self.scale[:, None]
        rows = Rows.joined(sums.probe)
        rows = rows.take(rows.lots.argsort()[:PROBE])
        self.labels, self.weights, self.probe = rows.labels, rows.weights, rows.x.sub_(self.mean).mul_(self.scale)

    def _standardised(self, panel: Tensor) -> Tensor:
        if self.dual:
            return panel.clone()
        rows, columns = panels.span(panel), slice(panel.shape[1])
        centred = torch.addr(panel, self.mean[rows], self.mean[columns], alpha=-float(self.total))
        return centred.mul_(self.scale[rows, None]).mul_(self.scale[columns])

    @property
    def centre(self) -> Tensor:
        """The mean of the features."""
        return self.origin + self.mean

    def scores(self, weight: Tensor) -> Tensor:
        """What `weight` makes of the probe's centred features."""
        standardised = weight / self.scale[:, None]
        return (self.z @ standardised / self.roots[:, None])[self.places] if self.dual else self.probe @ standardised

    def shrinker(self, stiffness: float) -> Callable[[Tensor], Tensor]:
        """W → ρ (H + ρ)⁻¹ W, where H is the standardised Gram matrix, and ρ is `stiffness` times its usual diagonal."""
        rho, scale = stiffness * float(self.total), self.scale[:, None]
        while (lower := panels.cholesky(map(self._standardised, self.matrix), rho)) is None:
            rho *= STRIDE
        if self.dual:
            return lambda weight: weight - self.z.T @ panels.solve(lower, self.z @ (weight / scale)) * scale
        return lambda weight: rho * panels.solve(lower, weight / scale) * scale

    def fit(self, penalty: float) -> Fit | None:
        lower = panels.cholesky(map(self._standardised, self.matrix), penalty)
        if lower is None:
            return None
        solution, form = panels.solve(lower, self.right), panels.inverse_form(lower, self.probe)
        targets = F.one_hot(self.labels, len(self.prior))
        if self.dual:
            form -= self.weights / self.total / (penalty + self.z.shape[1] * self.total)
            residuals = solution[self.places] / (form * self.roots[self.places])[:, None]
            solution = self.z.T @ solution
        else:
            leverage = self.weights * (form + 1 / self.total)
            residuals = (targets - self.prior - self.probe @ solution) / (1 - leverage)[:, None]
        weight = solution * self.scale[:, None]
        bias = self.prior - self.centre @ weight
        return Fit(weight, bias, penalty, targets - residuals, self.labels, self.weights)


def solve(sums: RidgeSums | Problem, penalty: float | None = None) -> tuple[Fit, list[dict[str, float]]]:
    """The best fit, and the leave-one-out error of each penalty tried.

    Without a `penalty`, the search walks downhill on the leave-one-out squared error from a usual value.
    """
    problem = sums if isinstance(sums, Problem) else Problem(sums)
    unit = problem.features * float(problem.total) / problem.count
    tried: list[Fit] = []
    trial, stride = penalty or unit / (10 if problem.dual else 100), STRIDE
    for _ in track(range(24), "Solving the readout", None):
        fit = problem.fit(trial)
        better = fit is not None and all(fit.squared_error < other.squared_error for other in tried)
        tried += [fit] if fit else []
        if tried and penalty:
            break
        if tried and not better:
            if len(tried) != 2 or stride < 1:
                break
            trial, stride = tried[0].penalty, 1 / STRIDE
        trial *= stride
        if tried and not unit / 10_000 <= trial <= 30 * unit:
            break
    if not tried:
        raise InputError("the features overflow float32; scale the data down")
    curve = [{"penalty": fit.penalty, "leave-one-out": fit.error} for fit in sorted(tried, key=lambda fit: fit.penalty)]
    return min(tried, key=lambda fit: fit.squared_error), curve
