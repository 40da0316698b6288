"""The default readout: ridge regression, with the penalty chosen by leave-one-out."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from plastica import distributed
from plastica.constraints import Constraint
from plastica.readouts.base import LinearFit, Rows, SolvedSettings, Unlabelled
from plastica.readouts.ridge import few_shot, solver
from plastica.readouts.ridge.constrained import constrained_fit
from plastica.readouts.ridge.self_training import MAX_DIRECTIONS, max_unlabelled, self_train
from plastica.readouts.ridge.sums import CHUNK, DUAL_SHARE, RESERVOIR, RidgeSums
from plastica.settings import Natural, Positive

LABELS_TO_CHOOSE = 5
"""For each class, to choose among mixes."""
MIN_GROUPS, POOL_PER_CLASS = 5, 24
"""For self-training. A smaller pool gives it too few directions to tell the classes apart."""


class Ridge(SolvedSettings):
    type: Literal["ridge"] = "ridge"
    penalty: Positive | None = None
    self_training: Natural = 0
    other_classes: bool = False
    variance_floor: Positive = 0.01

    def create(self, features: int, outputs: int, seed: int = 0) -> RidgeReadout:
        return RidgeReadout(self, features, outputs, seed)

    def costs(self, features: int, labelled: int, unlabelled: int) -> tuple[float, float, int]:
        pool, side = min(unlabelled, self.self_training) * (2 * labelled <= unlabelled), min(labelled, features)
        directions = min(MAX_DIRECTIONS, pool / 8)
        products = labelled * features * side / 2 + 1.5 * side**3 + 2 * pool * features * directions
        if labelled > DUAL_SHARE * features:
            return features**2 + (CHUNK + 3 * RESERVOIR) * features, products, pool
        return 3 * labelled * features + labelled**2 + directions * (9 * features + pool), products, pool


class RidgeReadout(RidgeSums):
    def solve(self, unlabelled: Unlabelled | None = None, constraint: Constraint | None = None) -> LinearFit:
        settings, (problem, fit), random = self.settings, self._best_mix(), np.random.default_rng(self.seed)
        if unlabelled and settings.other_classes and not self.gram:
            places = np.sort(random.permutation(unlabelled.samples)[: few_shot.MAX_SAMPLES])
            metric = few_shot.Metric(torch.cat(list(unlabelled.features(places))), settings.variance_floor)
            fit = metric.solve(self)
        if unlabelled and not settings.other_classes and (size := self._pool_size(unlabelled.samples)):
            pool = unlabelled.features(random.choice(unlabelled.samples, size, replace=False))
            fit = replace(self_train(self, fit, pool, size), curve=fit.curve)
        return constrained_fit(problem, fit, constraint) if constraint else fit

    def _best_mix(self) -> tuple[solver.Problem, LinearFit]:
        """Make each choice of a mix in turn, by leave-one-out at one penalty. With few labels, the safe ones stand."""
        chosen = np.array([[1.0] * len(self.parts), *(options[0] for options in self.choices)])
        self.mix = safe = chosen.prod(0).tolist()
        best = solver.solve(problem := solver.Problem(self), self.settings.penalty)
        for place, options in enumerate(
            self.choices if self.count >= LABELS_TO_CHOOSE * max(2, self.outputs) else (), 1
        ):
            for option in options[1:]:
                self.mix = (np.delete(chosen, place, 0).prod(0) * option).tolist()
                fit = solver.solve(other := solver.Problem(self), best.penalty)
                if distributed.broadcast(fit.squared_error < best.squared_error):
                    problem, best, chosen[place] = other, fit, option
        self.mix = chosen.prod(0).tolist()
        return problem, best if self.mix == safe else solver.solve(problem, self.settings.penalty)

    def _pool_size(self, unlabelled: int) -> int:
        """Return the samples to self-train on: none, unless labels are few beside the features and beside those."""
        pool = min(unlabelled, self.settings.self_training)
        if self.gram or pool < max(2 * self.count, POOL_PER_CLASS * self.outputs):
            return 0
        rows = Rows.concatenate([part._replace(x=part.keys) for part in self.rows])
        suits = rows.targets.ndim == 1 and len(rows.keys.unique()) >= MIN_GROUPS
        return min(pool, max_unlabelled(self.outputs)) * suits
