"""New classes from 1 and 5 examples, on features that were learned from the other half of the classes.

    python benchmarks/few_shot.py TRAIN TEST [--episodes 30] [--recipe default]

The examples come from TRAIN, and each episode is scored on 1,000 samples of the new classes from TEST.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from few_labels import draw
from timing import machine

from plastica import CompetitiveFeatures, data
from plastica.readouts.base import Rows
from plastica.readouts.ridge import Ridge
from plastica.readouts.ridge.few_shot import MAX_SAMPLES, Metric


def episodes(transform, old, new, test, shots, count):
    """The accuracies of the plain readout and of that for `readout.other_classes`, with features computed once."""
    names, labels = np.unique(new.labels, return_inverse=True)
    metric, asked = Metric(transform(old[:MAX_SAMPLES]), Ridge().variance_floor), transform(test.samples[:])
    for seed in range(count):
        chosen, readout = draw(labels, shots, seed), Ridge().create(asked.shape[1], len(names))
        x = transform(new.subset(chosen).samples[:])
        readout.accumulate(Rows(x, torch.from_numpy(labels[chosen]), torch.ones(len(x)), torch.linspace(0, 1, len(x))))
        fits = readout.solve(), metric.solve(readout)
        yield [np.mean(names[(asked @ fit.weight + fit.bias).argmax(1)] == test.labels) for fit in fits]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--mirror", default="never", help="always, for photographs")
    options = parser.parse_args()
    train, test = (data.read(path, data.Target()) for path in (options.train, options.test))
    later, random = np.array_split(np.unique(train.labels), 2)[1], np.random.default_rng(0)
    old = train.samples[random.permutation(np.flatnonzero(~np.isin(train.labels, later)))]
    new = train.subset(np.isin(train.labels, later))
    test = test.subset(random.permutation(np.flatnonzero(np.isin(test.labels, later)))[:1000])
    forms = {"raw pixels": lambda x: x.reshape(len(x), -1) / np.float32(255)}
    for name, rate in ("random filters", 0), ("learned filters", 1):
        settings = {"learning.rate": rate, "input.mirror": options.mirror}
        forms[name] = CompetitiveFeatures(options.recipe, settings=settings).fit(old).transform
    print(f"{machine()}\n| examples | features | accuracy ± standard error | with the old classes' samples |")
    for shots in 1, 5:
        for name, form in forms.items():
            found = 100 * np.array(
                list(episodes(lambda x: torch.from_numpy(form(x)), old, new, test, shots, options.episodes))
            )
            cells = (f"{own.mean():.1f} ± {own.std() / len(own) ** 0.5:.1f}" for own in found.T)
            print(f"| {shots} | {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
