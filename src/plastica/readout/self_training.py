"""Uses unlabelled samples in the readout: label them with the ridge fit, then fit to those labels, a few times over.

A ridge fit to few labels can only use the directions that those few samples span. Its pupil, fitted to thousands of
its guesses within the data's leading principal directions, averages that noise away. Five more copies of the whole
procedure each lose a fifth of the labels; where their held-out scores show harm, there are fewer rounds, or none.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from plastica.readout import panels, ridge
from plastica.readout.calibration import brier_scores
from plastica.readout.ridge import Fit
from plastica.readout.sums import RidgeSums, Rows

FOLDS = 5
ROUNDS = 5
MOST_DIRECTIONS = 2048
TEMPERATURE = 0.2
"""Of the guesses' softmax, in deviations of the scores."""
ANCHOR = 0.2
"""The weight that the first teacher keeps in every pupil."""
LABEL_PULL = 0.15
"""The known labels pull as hard as this share of the guesses."""
MOST_PULL = 3
"""But one label counts for at most this many guesses. Beyond that, the pupil learns the noise in those few samples."""
PENALTY = 0.003
"""For each sample."""


def most_unlabelled(classes: int) -> int:
    """As many samples as keep the copies' scores within 256 MB."""
    return 2**26 // ((FOLDS + 1) * classes)


def self_train(sums: RidgeSums, first: Fit, pool: Iterable[Tensor], pool_size: int) -> tuple[Fit, int]:
    """The best fit and its number of rounds. `sums` must still hold its rows; `pool` is features in random order."""
    rows = Rows.joined(sums.pending)
    known, fold = rows.x + sums.origin, _folds(rows)
    teachers = [_without(sums, rows.take(fold != copy), first.penalty) for copy in range(FOLDS)] + [first]
    weight, bias = torch.cat([fit.weight for fit in teachers], 1), torch.cat([fit.bias for fit in teachers])
    axes, pool = _leading_axes(iter(pool), min(MOST_DIRECTIONS, sums.features, max(1, pool_size // 8)), sums.floor)
    z, taught = _project(chain([known], pool), len(known) + pool_size, sums.origin, axes, weight)
    centre = z.mean(0)
    if (lower := panels.cholesky(panels.gram(z.sub_(centre)), PENALTY * len(z))) is None:
        return first, 0

    # Scores are (samples, copies, classes). The last copy has all the labels.
    scores = taught = taught.add_(sums.origin @ weight + bias).view(len(z), FOLDS + 1, -1)
    anchor = ANCHOR / _spread(taught)
    pull = min(MOST_PULL, max(1, LABEL_PULL * pool_size / len(known)))
    truth = ((F.one_hot(rows.labels, sums.classes) - 1 / sums.classes) * pull)[:, None]
    hidden = F.one_hot(fold, FOLDS + 1).bool()

    def validated(weight: Tensor, bias: Tensor, scores: Tensor) -> Fit:
        return Fit(weight, bias, first.penalty, scores[: len(known)][hidden], rows.labels, rows.weights)

    fits = [validated(first.weight, first.bias, taught)]
    for _ in range(ROUNDS):
        targets = torch.softmax(scores / (TEMPERATURE * _spread(scores)), 2) - 1 / sums.classes
        targets[: len(known)] = torch.where(hidden[..., None], targets[: len(known)], truth)
        pupil = panels.solve(lower, z.T @ targets.flatten(1))
        scores = (z @ pupil).view_as(taught) + (offset := targets.mean(0))
        gain = 1 / _spread(scores)
        scores = gain * scores + anchor * taught
        own = pupil[:, -sums.classes :]
        own_weight = axes @ own
        own_bias = offset[-1] - centre @ own - sums.origin @ own_weight
        fits.append(
            validated(
                gain[-1] * own_weight + anchor[-1] * first.weight, gain[-1] * own_bias + anchor[-1] * first.bias, scores
            )
        )
    rounds = _last_harmless(fits)
    return fits[rounds] if rounds else first, rounds


def _last_harmless(fits: list[Fit]) -> int:
    """The last fit within two standard errors of the best. A hundred labels are too few to show a gain of five points,
    so the rounds need not prove that they help."""
    losses = torch.stack([brier_scores(fit.held_out, fit.labels, fit.weights) for fit in fits])
    excess = losses - losses[losses.mean(1).argmin()]
    return int((excess.mean(1) <= 2 * excess.std(1) / excess.shape[1] ** 0.5).nonzero().max())


def _folds(rows: Rows) -> Tensor:
    """A fold for each row. Whole groups are dealt out, class by class."""
    lots, group = (rows.lots % 2).unique(return_inverse=True)
    labels = rows.labels.new_zeros(len(lots)).scatter_reduce_(0, group, rows.labels, "amax")
    return labels.argsort(stable=True).argsort()[group] % FOLDS


def _without(sums: RidgeSums, kept: Rows, penalty: float) -> Fit:
    part = RidgeSums(sums.features, sums.classes, 0, sums.floor)
    part.add(kept.x + sums.origin, kept.labels, kept.weights, kept.lots)
    return ridge.solve(part, penalty)[0]


def _leading_axes(pool: Iterator[Tensor], count: int, floor: float) -> tuple[Tensor, Iterator[Tensor]]:
    """A map onto about the leading principal subspace of the standardised features, and the pool, still whole.

    It is one power iteration over the pool's first samples, which starts from some of them.
    """
    head: list[Tensor] = []
    while sum(map(len, head)) < 3 * count and (batch := next(pool, None)) is not None:
        head.append(batch)
    sample = torch.cat(head)
    sample -= sample.mean(0)
    sample *= (scale := ridge.inverse_deviation(sample.square().mean(0), floor))
    axes = torch.linalg.qr(sample.T @ (sample @ sample[:count].T)).Q
    return axes * scale[:, None], chain(head, pool)


def _project(batches: Iterable[Tensor], samples: int, origin: Tensor, *maps: Tensor) -> list[Tensor]:
    """(x − origin) · map, for each of `maps`, in one pass."""
    results, done = [origin.new_empty(samples, matrix.shape[1]) for matrix in maps], 0
    for x in batches:
        x = x - origin
        for result, matrix in zip(results, maps, strict=True):
            torch.mm(x, matrix, out=result[done : done + len(x)])
        done += len(x)
    return results


def _spread(scores: Tensor) -> Tensor:
    """(copies, 1): how far a sample's scores usually lie from their mean."""
    return (scores - scores.mean(2, keepdim=True)).square().mean((0, 2)).sqrt().clamp_min(1e-12)[:, None]
