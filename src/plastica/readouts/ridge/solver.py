"""Ridge regression onto one-hot or other targets, on standardised features, with the penalty chosen by leave-one-out.

For a linear fit, leaving sample i out turns its residual r into r / (1 − h), where h is its leverage, and leaving
a group out turns its residuals into (I − H)⁻¹ r, with its block of the hat matrix. So one factorisation
gives a penalty's exact leave-one-out error, and those scores also calibrate the probabilities.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from plastica import distributed
from plastica.errors import InputError
from plastica.kernels.reference import add_gram
from plastica.progress import track
from plastica.readouts.base import LinearFit, Rows
from plastica.readouts.ridge import panels
from plastica.readouts.ridge.sums import DUAL_SHARE, RidgeSums, reservoir_places

STRIDE = 4.0
"""The factor between one penalty and the next."""


def inverse_deviation(variance: Tensor, floor: float = 0.01) -> Tensor:
    """Return the scales that standardise features. `floor`, a share of the mean variance, is added to each one's."""
    return (1 + floor) ** 0.5 * (variance.clamp_min(0) + floor * variance.mean().clamp_min(0) + 1e-12).rsqrt()


def feature_scale(sums: RidgeSums, variance: Tensor) -> Tensor:
    """Return the scales that standardise each part of the features on its own, times its multiplier in the mix."""
    parts = zip(variance.split(sums.parts), sums.mix, strict=True)
    return torch.cat(
        [max(factor, 1e-3) * inverse_deviation(part, sums.settings.variance_floor) for part, factor in parts]
    )


class Problem:
    """The standardised equations: in the features' space from the Gram matrix, or in the samples' from the rows."""

    def __init__(self, sums: RidgeSums) -> None:
        if not sums.count:
            raise InputError("every sample has the weight 0; give some class a positive weight")
        self.dual = sums.count <= max(DUAL_SHARE * sums.features, 2) and not sums.gram
        self.origin, self.features, self.count = sums.origin, sums.features, sums.count
        self.standardiser = partial(feature_scale, sums)
        if self.dual:
            self._from_rows(Rows.concatenate(sums.rows), sums.outputs)
        else:
            sums.flush()
            self._from_gram(sums)

    def _from_rows(self, rows: Rows, outputs: int) -> None:
        self.total = rows.weights.sum()
        targets, shares, self.roots = rows.target_matrix(outputs), rows.weights / self.total, rows.weights.sqrt()
        self.mean, self.prior = shares @ rows.x, shares @ targets
        self.z = rows.x - self.mean
        if (rows.weights != 1).any():
            self.z.mul_(self.roots[:, None])
        squares = torch.zeros_like(self.z[:16])
        for part in self.z.split(16):
            squares[: len(part)].addcmul_(part, part)
        self.scale = self.standardiser(squares.sum(0) / self.total)
        self.z.mul_(self.scale)
        self.matrix = panels.gram(self.z.T)
        # Centring leaves the matrix singular along the intercept. This fills that direction in; `trial` takes it out.
        add_gram(self.matrix, math.sqrt(self.z.shape[1]) * self.roots[None], 1)
        self.right = (targets - self.prior) * self.roots[:, None]
        self.places = reservoir_places(rows.keys)
        one_hot = self.z.new_zeros(len(self.places), len(self.z)).scatter_(1, self.places[:, None], 1.0)
        self.held_out = Rows(one_hot, *(column[self.places] for column in rows[1:]))

    def _from_gram(self, sums: RidgeSums) -> None:
        self.total = sums.totals[-1]
        self.mean, self.prior = sums.cross[:, -1] / self.total, sums.totals[:-1] / self.total
        self.scale = self.standardiser(panels.diagonal(sums.gram) / self.total - self.mean.square())
        self.matrix = sums.gram
        self.right = (sums.cross - self.mean.outer(sums.totals))[:, :-1] * self.scale[:, None]
        rows = Rows.concatenate(sums.reservoir)
        self.held_out = rows.take(reservoir_places(rows.keys))
        self.held_out.x.sub_(self.mean).mul_(self.scale)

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
        """Return the held-out rows' centred features times `weight`."""
        standardised = weight / self.scale[:, None]
        return (
            (self.z @ standardised / self.roots[:, None])[self.places] if self.dual else self.held_out.x @ standardised
        )

    def shrinkage(self, strength: float) -> Callable[[Tensor], Tensor]:
        """Return W → ρ (H + ρ)⁻¹ W, for the standardised Gram matrix H and ρ = `strength` times its usual diagonal."""
        rho, scale = strength * float(self.total), self.scale[:, None]
        while (lower := panels.cholesky(map(self._standardised, self.matrix), rho)) is None:
            rho *= STRIDE
        if self.dual:
            return lambda weight: weight - self.z.T @ panels.solve(lower, self.z @ (weight / scale)) * scale
        return lambda weight: rho * panels.solve(lower, weight / scale) * scale

    def trial(self, penalty: float) -> LinearFit | None:
        """Return the solution of the standardised equations, or None if rounding makes them indefinite."""
        lower = panels.cholesky(map(self._standardised, self.matrix), penalty)
        if lower is None:
            return None
        solution, local = panels.solve(lower, self.right), self._local_groups()
        targets, roots = self.held_out.target_matrix(len(self.prior)), self.held_out.weights.sqrt()[:, None]
        half = panels.half_solve(lower, self.held_out.x[local])
        if self.dual:
            intercept = 1 / self.total / (penalty + self.features * self.total)
            residuals = self._left_out(local, solution[self.places[local]], half, 0, 1, intercept)
        else:
            residuals = roots[local] * (targets[local] - self.prior - self.held_out.x[local] @ solution)
            residuals = self._left_out(local, residuals, half.mul_(roots[local]), 1, -1, 1 / self.total)
        return LinearFit(
            solution, self.prior, self.held_out._replace(x=targets - distributed.all_gather(residuals) / roots), penalty
        )

    def _local_groups(self) -> slice:
        """Return this process's shard of the held-out rows, in whole groups."""
        share, count = distributed.shard(len(self.held_out.keys)), len(self.held_out.keys)
        return slice(
            *(
                int((self.held_out.keys < self.held_out.keys[end]).sum()) if 0 < end < count else end
                for end in (share.start, share.stop)
            )
        )

    def unstandardise(self, trial: LinearFit) -> LinearFit:
        """Return the fit for the features as they were given. It costs a pass over them."""
        weight = ((trial.weight.T @ self.z).T if self.dual else trial.weight) * self.scale[:, None]
        return replace(trial, weight=weight, bias=self.prior - self.centre @ weight)

    def _left_out(
        self, local: slice, residuals: Tensor, half: Tensor, identity: int, sign: int, intercept: Tensor
    ) -> Tensor:
        """Return M⁻¹ r for each `local` group, where M is its block of I − H, or in the samples' space of the inverse.

        M = identity + sign · half halfᵀ − intercept · √w √wᵀ.
        """
        weights = self.held_out.weights[local]
        diagonal = identity + sign * torch.linalg.vector_norm(half, dim=1).square() - intercept * weights
        out, start = residuals / diagonal[:, None], 0
        for size in self.held_out.keys[local].unique_consecutive(return_counts=True)[1].tolist():
            group, start = slice(start, start + size), start + size
            if size > 1:
                block = sign * half[group] @ half[group].T - intercept * weights[group].outer(weights[group]).sqrt()
                block.diagonal().add_(identity)
                out[group] = torch.linalg.solve_ex(block, residuals[group]).result
        return out


def solve(problem: Problem, penalty: float | None = None) -> LinearFit:
    """Return the best fit. Without a `penalty`, walk downhill on the leave-one-out error from a usual value."""
    unit = problem.features * float(problem.total) / problem.count
    tried: list[LinearFit] = []
    trial, stride = penalty or unit / (10 if problem.dual else 100), STRIDE
    for _ in track(range(24), "Solving the readout", None):
        fit = problem.trial(trial)
        better = distributed.broadcast(
            fit is not None and all(fit.squared_error < other.squared_error for other in tried)
        )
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
    curve = [
        {"penalty": fit.penalty, "leave-one-out": _error(fit)} for fit in sorted(tried, key=lambda fit: fit.penalty)
    ]
    return replace(problem.unstandardise(min(tried, key=lambda fit: fit.squared_error)), curve=curve)


def _error(fit: LinearFit) -> float:
    """Return the held-out error rate, or for targets that are not classes the mean squared error."""
    scores, targets, weights, _ = fit.held_out
    if targets.ndim > 1:
        return fit.squared_error / len(fit.bias)
    return float(weights[scores.argmax(1) != targets].sum() / weights.sum())


def fit_rows(like: RidgeSums, rows: Rows, mixed: bool, **changes: float) -> LinearFit:
    """Return the plain fit to `rows`, under the settings of `like` with those `changes`, and if `mixed` its mix."""
    sums = type(like)(like.settings.model_copy(update=changes), like.features, like.outputs)
    if mixed:
        sums.parts, sums.mix = like.parts, like.mix
    sums.accumulate(rows)
    return solve(Problem(sums), sums.settings.penalty)
