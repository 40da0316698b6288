"""A classifier's accuracy on pictures or volumes that are noisy, blurred, or changed by an attacker.

Winner-takes-all hides gradients, and an attack that follows them then fails for the wrong reason. So the figure that
counts is the share of samples that survive every attack: by gradient, by transfer and by search.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plastica.data import Dataset
from plastica.data.storage import slices
from plastica.errors import InputError
from plastica.model import Model
from plastica.progress import track
from plastica.robustness import attacks, corruptions
from plastica.robustness.attacked_model import AttackedModel

NOISES, BLURS = (0.02, 0.05, 0.1), (0.5, 1.0, 2.0)
"""Deviations: as shares of the range, and in cells."""


def measure(
    model: Model,
    data: Dataset,
    surrogates: Sequence[Model] = (),
    *,
    epsilon: float = 2 / 255,
    samples: int = 200,
    queries: int = 1000,
    seed: int = 0,
) -> dict[str, Any]:
    """Return the accuracies on that many random samples of `data`. An attack may move each value by `epsilon`."""
    if not (0 < epsilon <= 1 and samples >= 1 and queries >= 1):
        raise InputError(
            "epsilon is a share of the range, from 0 to 1, and samples and queries are at least 1; mend it"
        )
    data = data.subset(np.sort(np.random.default_rng(seed).permutation(len(data))[:samples]))
    attacked, *others = (AttackedModel(each, data) for each in (model, *surrogates))
    generator, right = torch.Generator().manual_seed(seed), dict[str, list[Tensor]]()

    def forms(x: Tensor, rows: slice) -> Iterator[tuple[str, Tensor]]:
        yield "clean", x
        for deviation in NOISES:
            yield f"noise {deviation}", corruptions.noisy(x, deviation, generator)
        for deviation in BLURS:
            yield f"blur {deviation}", corruptions.blurred(x, deviation)
        yield "gradient attack", attacks.by_gradient(attacked, x, rows, epsilon, generator)
        for number, other in enumerate(others, 1):
            yield f"transfer attack {number}", attacks.by_gradient(other, x, rows, epsilon, generator, transfer=True)
        yield "search attack", attacks.by_search(attacked, x, rows, epsilon, queries, generator)

    parts = slices(len(data), model.batch)
    for rows in track(parts, "Attacking", len(parts)):
        for name, x in forms(attacked.values[rows], rows):
            right.setdefault(name, []).append(attacked.margins(x, rows) > 0)
    survived = {name: torch.cat(each) for name, each in right.items()}
    every = torch.stack([each for name, each in survived.items() if "attack" in name or name == "clean"]).all(0)
    shares = {name: int(each.sum()) / len(each) for name, each in (survived | {"every attack": every}).items()}
    return {"samples": len(data), "epsilon": epsilon, "accuracies": shares}
