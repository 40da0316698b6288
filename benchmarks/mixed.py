"""Competition, gradients and their mixtures in one network, beside training from scratch.

    python benchmarks/mixed.py TRAIN TEST [--labels 10 100 0] [--recipe fast]

0 labels a class means all. Features learn from every training sample, and no readout trains itself on those.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

from few_labels import draw
from fitting import fit
from timing import machine

from plastica import data
from plastica.recipes import catalogue

FEW = ["tuning.least_steps=100", "tuning.shift=0.0625", "tuning.rate=0.005"]
"""For under 10,000 labels."""
METHODS = {
    "competition alone": None,
    "competition, then gradients": [],
    "switched: gradients in the second block only": [f"layers.{place}.gradient=0" for place in (0, 1)],
    "blended: both in every step": ["tuning.competition=0.01"],
    "from scratch: random filters, then gradients": ["learning.steps=0"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[10, 100, 0])
    parser.add_argument("--recipe", default="fast")
    options = parser.parse_args()
    train, test = (data.read(path, data.Target()) for path in (options.train, options.test))
    print(f"{machine()}\n| labels a class | method | accuracy | seconds |\n|---|---|---|---|")
    for per_class in options.labels:
        chosen = draw(train.labels, per_class, 0)
        rest = replace(train.subset(~chosen), labels=None) if per_class else None
        for method, changes in METHODS.items():
            tuning = [] if changes is None else ["tuning.epochs=3", *FEW * int(chosen.sum() < 10_000), *changes]
            recipe, started = catalogue.load(options.recipe, ["readout.self_training=0", *tuning]), time.perf_counter()
            accuracy = fit(recipe, train.subset(chosen), test, rest).model.history.scores["accuracy"]
            print(
                f"| {per_class or 'all'} | {method} | {accuracy:.2%} | {time.perf_counter() - started:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
