"""A paper recipe's learning step and features, beside dense PyTorch on the same weights and batches.

    python benchmarks/step_speed.py RECIPE DATA [--run RUN]

"Early" is after 10 steps. "Late" is the finished RUN, or without one, the network after `--steps` steps under the
adaptive conscience. That puts every unit to work, which is the densest and slowest state for sparse kernels.
"""

import argparse
import copy
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from dense import DenseNetwork
from timing import machine, seconds

from plastica import data
from plastica.model import Model
from plastica.model.augmentation import BatchRandom
from plastica.model.preprocessing import target_for
from plastica.recipes import catalogue
from plastica.runs import folder as runs
from plastica.tasks import Classification
from plastica.training.batches import BatchSampler


def prepare(recipe, path):
    """An untrained model, and its batches without end."""
    dataset = data.read(path, target_for(recipe.input))
    model, random = Model(recipe, dataset.shape, Classification(np.arange(2)), 0), np.random.default_rng(0)
    model.inputs.fit([dataset])
    order = BatchSampler(len(dataset), recipe.learning.batch, random)
    return model, (model.inputs(dataset.samples[rows], BatchRandom(random, len(rows))) for rows in order)


def _time(function, batches, repeats):
    ready = iter(list(islice(batches, repeats + 1)))
    return seconds(lambda: function(next(ready)), repeats)


def compare(stage, network, batches, rounds):
    ours, dense = copy.deepcopy(network), DenseNetwork(network)
    x = next(batches)
    agreement = torch.isclose(ours(x), dense(x), atol=1e-4).float().mean()
    assert agreement > 0.999, f"the two networks agree on only {agreement:.2%} of features"
    for job, fast, slow in (("features", ours, dense), ("learning", ours.learn, dense.learn)):
        # The two take turns, so that a busy spell on the machine falls on both.
        turns = [(_time(fast, batches, 15), _time(slow, batches, 1)) for _ in range(rounds)]
        a, b = np.median(turns, axis=0)
        print(f"| {stage} | {job} | {a * 1e3:.1f} | {b * 1e3:.0f} | {b / a:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("data", type=Path)
    parser.add_argument("--run", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    model, batches = prepare(catalogue.load(options.recipe), options.data)
    print(f"{options.recipe}: {machine()}\n| when | job | plastica (ms) | dense (ms) | ratio |\n|---|---|---|---|---|")
    compare("early", model.network.fit(islice(batches, 10)), batches, options.rounds)
    if options.run:
        late = runs.read(options.run).network.state_dict()
    else:
        busy = catalogue.load(options.recipe, ["learning.conscience=adaptive"])
        late = Model(busy, model.inputs.shape, model.task, 0).network.fit(islice(batches, options.steps)).state_dict()
    model.network.load_state_dict(late)
    compare("late", model.network, batches, options.rounds)


if __name__ == "__main__":
    main()
