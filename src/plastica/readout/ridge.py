"""Ridge regression onto one-hot or other targets, on standardised features, with the penalty chosen by leave-one-out.

For a linear fit, leaving sample i out turns its residual r into r / (1 − h), where h is its leverage, and leaving
a group out turns its residuals into (I − H)⁻¹ r, with its block of the hat matrix. So one factorisation
gives a penalty's exact leave-one-out error, and those scores also calibrate the probabilities.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from plastica import ranks
from plastica.errors import InputError
from plastica.kernels.reference import add_gram
from plastica.progress import track
from plastica.readout import panels
from plastica.readout.sums import DUAL_SHARE, VARIANCE_FLOOR, RidgeSums, Rows, targets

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
        errors = (self.held_out - targets(self.labels, len(self.bias))).square().sum(1)
        return float((errors @ self.weights / self.weights.sum()).nan_to_num(math.inf))

    @property
    def error(self) -> float:
        if self.labels.ndim > 1:
            return self.squared_error / len(self.bias)
        return float(self.weights[self.held_out.argmax(1) != self.labels].sum() / self.weights.sum())


def inverse_deviation(variance: Tensor, floor: float = VARIANCE_FLOOR) -> Tensor:
    """The scales give a feature of the mean variance about the variance 1, whatever the floor."""
    return (1 + floor) ** 0.5 * (variance.clamp_min(0) + floor * variance.mean().clamp_min(0) + 1e-12).rsqrt()


class Problem:
    """The standardised equations: in the features' space from the Gram matrix, or in the samples' from the rows."""

    def __init__(self, sums: RidgeSums) -> None:
        if not sums.count:
            raise InputError("every sample has the weight 0; give some class a positive weight")
        self.dual = sums.count <= max(DUAL_SHARE * sums.features, 2) and not sums.gram
        self.origin, self.features, self.count, self.floor = sums.origin, sums.features, sums.count, sums.floor
        if self.dual:
            self._from_rows(Rows.joined(sums.pending), sums.classes)
        else:
            sums.fold()
            self._from_gram(sums)

    def _from_rows(self, rows: Rows, classes: int) -> None:
        self.total = rows.weights.sum()
        wanted, shares, self.roots = targets(rows.labels, classes), rows.weights / self.total, rows.weights.sqrt()
        self.mean, self.prior = shares @ rows.x, shares @ wanted
        self.z = rows.x - self.mean
        if (rows.weights != 1).any():
            self.z.mul_(self.roots[:, None])
        squares = torch.zeros_like(self.z[:16])
        for part in self.z.split(16):
            squares[: len(part)].addcmul_(part, part)
        self.scale = inverse_deviation(squares.sum(0) / self.total, self.floor)
        self.z.mul_(self.scale)
        self.matrix = panels.gram(self.z.T)
        # Centring leaves the matrix singular along the intercept. This fills that direction in; `trial` takes it out.
        add_gram(self.matrix, math.sqrt(self.z.shape[1]) * self.roots[None], 1)
        self.right = (wanted - self.prior) * self.roots[:, None]
        self.places = rows.probe()
        self.labels, self.weights, self.lots = (column[self.places] for column in rows[1:])
        self.probe = self.z.new_zeros(len(self.places), len(self.z)).scatter_(1, self.places[:, None], 1.0)

    def _from_gram(self, sums: RidgeSums) -> None:
        self.total = sums.totals[-1]
        self.mean, self.prior = sums.cross[:, -1] / self.total, sums.totals[:-1] / self.total
        self.scale = inverse_deviation(panels.diagonal(sums.gram) / self.total - self.mean.square(), self.floor)
        self.matrix = sums.gram
        self.right = (sums.cross - self.mean.outer(sums.totals))[:, :-1] * self.scale[:, None]
        rows = Rows.joined(sums.probe)
        rows = rows.take(rows.probe())
        self.lots = rows.lots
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

    def trial(self, penalty: float) -> Fit | None:
        """Its weights are still the solution of these equations."""
        lower = panels.cholesky(map(self._standardised, self.matrix), penalty)
        if lower is None:
            return None
        solution, own = panels.solve(lower, self.right), self._own_groups()
        wanted, roots = targets(self.labels, len(self.prior)), self.weights.sqrt()[:, None]
        half = panels.half_solve(lower, self.probe[own])
        if self.dual:
            intercept = 1 / self.total / (penalty + self.features * self.total)
            residuals = self._left_out(own, solution[self.places[own]], half, 0, 1, intercept)
        else:
            residuals = roots[own] * (wanted[own] - self.prior - self.probe[own] @ solution)
            residuals = self._left_out(own, residuals, half.mul_(roots[own]), 1, -1, 1 / self.total)
        return Fit(solution, self.prior, penalty, wanted - ranks.joined(residuals) / roots, self.labels, self.weights)

    def _own_groups(self) -> slice:
        """This process's run of the probe. Its ends move back to the start of a group."""
        share, count = ranks.share(len(self.lots)), len(self.lots)
        return slice(
            *(int((self.lots < self.lots[end]).sum()) if 0 < end < count else end for end in (share.start, share.stop))
        )

    def in_features(self, trial: Fit) -> Fit:
        """For the features as they were given. It costs a pass over them, so only the best trial gets it."""
        weight = ((trial.weight.T @ self.z).T if self.dual else trial.weight) * self.scale[:, None]
        return replace(trial, weight=weight, bias=self.prior - self.centre @ weight)

    def _left_out(
        self, own: slice, residuals: Tensor, half: Tensor, identity: int, sign: int, intercept: Tensor
    ) -> Tensor:
        """M⁻¹ r for each of the `own` groups, where M = identity + sign · half halfᵀ − intercept · √w √wᵀ is the
        group's block of I − H, or in the samples' space of the inverse."""
        weights = self.weights[own]
        diagonal = identity + sign * torch.linalg.vector_norm(half, dim=1).square() - intercept * weights
        out, start = residuals / diagonal[:, None], 0
        for size in self.lots[own].unique_consecutive(return_counts=True)[1].tolist():
            group, start = slice(start, start + size), start + size
            if size > 1:
                block = sign * half[group] @ half[group].T - intercept * weights[group].outer(weights[group]).sqrt()
                block.diagonal().add_(identity)
                out[group] = torch.linalg.solve_ex(block, residuals[group]).result
        return out


def solve(sums: RidgeSums | Problem, penalty: float | None = None) -> tuple[Fit, list[dict[str, float]]]:
    """The best fit, and the leave-one-out error of each penalty tried.

    Without a `penalty`, the search walks downhill on the leave-one-out squared error from a usual value.
    """
    problem = sums if isinstance(sums, Problem) else Problem(sums)
    unit = problem.features * float(problem.total) / problem.count
    tried: list[Fit] = []
    trial, stride = penalty or unit / (10 if problem.dual else 100), STRIDE
    for _ in track(range(24), "Solving the readout", None):
        fit = problem.trial(trial)
        better = ranks.first(fit is not None and all(fit.squared_error < other.squared_error for other in tried))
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
    return problem.in_features(min(tried, key=lambda fit: fit.squared_error)), curve
