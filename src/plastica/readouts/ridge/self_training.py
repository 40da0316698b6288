"""Uses unlabelled samples in the readout: label them with the ridge fit, then fit to those labels, a few times over.

A ridge fit to few labels can only use the directions that those few samples span. A student, fitted to thousands of
its pseudo-labels within the data's leading principal directions, averages that noise away. Five more copies of the
procedure each lose a fifth of the labels; where their held-out scores show harm, there are fewer rounds, or none.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.readouts.base import LinearFit, Rows
from plastica.readouts.ridge import panels, solver
from plastica.readouts.ridge.sums import RidgeSums, reservoir_places
from plastica.tasks.calibration import brier_scores

FOLDS = 5
ROUNDS = 5
MAX_DIRECTIONS = 2048
TEMPERATURE = 0.2
"""Of the pseudo-labels' softmax, in deviations of the scores."""
ANCHOR = 0.2
"""The weight that the first teacher keeps in every student."""
LABEL_PULL = 0.15
"""The known labels pull as hard as this share of the pseudo-labels."""
MAX_PULL = 3
"""But one label counts for at most this many pseudo-labels, or the student would learn its noise."""
PENALTY = 0.003
"""For each sample."""


def max_unlabelled(classes: int) -> int:
    """Return the number of samples that keeps the copies' scores within 256 MB."""
    return 2**26 // ((FOLDS + 1) * classes)


def self_train(sums: RidgeSums, first: LinearFit, pool: Iterable[Tensor], pool_size: int) -> LinearFit:
    """Return the best fit. `sums` must still hold its rows, and `pool` yields features in random order."""
    rows = Rows.concatenate(sums.rows)
    known, fold = rows.x + sums.origin, _folds(rows)
    parts = (rows._replace(x=known).take(fold != copy) for copy in range(FOLDS))
    teachers = [*(solver.fit_rows(sums, part, mixed=True, penalty=first.penalty) for part in parts), first]
    weight, bias = torch.cat([fit.weight for fit in teachers], 1), torch.cat([fit.bias for fit in teachers])
    axes, pool = _leading_axes(iter(pool), min(MAX_DIRECTIONS, sums.features, max(1, pool_size // 8)), sums)
    z, teacher_scores = _project(chain([known], pool), len(known) + pool_size, sums.origin, axes, weight)
    centre = z.mean(0)
    if (lower := panels.cholesky(panels.gram(z.sub_(centre)), PENALTY * len(z))) is None:
        return replace(first, self_training_rounds=0)

    # Scores are (samples, copies, classes). The last copy has all the labels.
    scores = teacher_scores = teacher_scores.add_(sums.origin @ weight + bias).view(len(z), FOLDS + 1, -1)
    anchor = ANCHOR / _spread(teacher_scores)
    pull = min(MAX_PULL, max(1, LABEL_PULL * pool_size / len(known)))
    truth = ((F.one_hot(rows.targets, sums.outputs) - 1 / sums.outputs) * pull)[:, None]
    hidden = F.one_hot(fold, FOLDS + 1).bool()

    def validated(weight: Tensor, bias: Tensor, scores: Tensor) -> LinearFit:
        return LinearFit(weight, bias, rows._replace(x=scores[: len(known)][hidden]), first.penalty)

    fits = [validated(first.weight, first.bias, teacher_scores)]
    for _ in range(ROUNDS):
        targets = torch.softmax(scores / (TEMPERATURE * _spread(scores)), 2) - 1 / sums.outputs
        targets[: len(known)] = torch.where(hidden[..., None], targets[: len(known)], truth)
        student = panels.solve(lower, z.T @ targets.flatten(1))
        scores = (z @ student).view_as(teacher_scores) + (offset := targets.mean(0))
        gain = 1 / _spread(scores)
        scores = gain * scores + anchor * teacher_scores
        last = student[:, -sums.outputs :]
        last_weight = axes @ last
        last_bias = offset[-1] - centre @ last - sums.origin @ last_weight
        fits.append(
            validated(
                gain[-1] * last_weight + anchor[-1] * first.weight,
                gain[-1] * last_bias + anchor[-1] * first.bias,
                scores,
            )
        )
    rounds = _last_harmless(fits)
    best = replace(fits[rounds], held_out=fits[rounds].held_out.take(reservoir_places(rows.keys))) if rounds else first
    return replace(best, self_training_rounds=rounds)


def _last_harmless(fits: list[LinearFit]) -> int:
    """Return the last fit's number among those within two standard errors of the best.

    A hundred labels are too few to show a gain of five points, so the rounds need not prove that they help.
    """
    losses = torch.stack([brier_scores(*fit.held_out[:3]) for fit in fits])
    excess = losses - losses[losses.mean(1).argmin()]
    return int((excess.mean(1) <= 2 * excess.std(1) / excess.shape[1] ** 0.5).nonzero().max())


def _folds(rows: Rows) -> Tensor:
    """Return a fold for each row. Whole groups are assigned in turn, class by class."""
    keys, group = (rows.keys % 2).unique(return_inverse=True)
    labels = rows.targets.new_zeros(len(keys)).scatter_reduce_(0, group, rows.targets, "amax")
    return labels.argsort(stable=True).argsort()[group] % FOLDS


def _leading_axes(pool: Iterator[Tensor], count: int, sums: RidgeSums) -> tuple[Tensor, Iterator[Tensor]]:
    """Return a map onto about the leading principal subspace of the standardised features, and the whole pool.

    It is one power iteration over the pool's first samples, which starts from some of them.
    """
    head: list[Tensor] = []
    while sum(map(len, head)) < 3 * count and (batch := next(pool, None)) is not None:
        head.append(batch)
    sample = torch.cat(head)
    sample -= sample.mean(0)
    sample *= (scale := solver.feature_scale(sums, sample.square().mean(0)))
    axes = torch.linalg.qr(sample.T @ (sample @ sample[:count].T)).Q
    return axes * scale[:, None], chain(head, pool)


def _project(batches: Iterable[Tensor], samples: int, origin: Tensor, *maps: Tensor) -> list[Tensor]:
    """Return (x − origin) · map for each of `maps`, in one pass."""
    results, done = [origin.new_empty(samples, matrix.shape[1]) for matrix in maps], 0
    for x in batches:
        x = x - origin
        for result, matrix in zip(results, maps, strict=True):
            torch.mm(x, matrix, out=result[done : done + len(x)])
        done += len(x)
    return results


def _spread(scores: Tensor) -> Tensor:
    """Return (copies, 1): how far a sample's scores usually lie from their mean."""
    return (scores - scores.mean(2, keepdim=True)).square().mean((0, 2)).sqrt().clamp_min(1e-12)[:, None]
