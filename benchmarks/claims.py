"""Tests the claims of Ghiassirad et al. 2019: that constraints regularise, speed up convergence and make filters
readable. Every constraint trains the same small network on the same samples, with no augmentation and no weight decay.

python benchmarks/claims.py TRAIN TEST [-o claims.png] [--samples N] [--seeds N]
"""

import argparse
from pathlib import Path

import numpy as np
from fitting import fit
from matplotlib.figure import Figure
from timing import machine

from plastica import data
from plastica.recipes import catalogue
from plastica.report.filters import sheet

CONSTRAINTS = ["none", "binary", "ternary", "tanh(0.1)", "positive", "negative", "dale(0.2)", "orthogonal", "unit-norm"]
LAYER = '{{type="convolution", units={}, kernel={}, padding=1, inhibited=true, pool=2, normalised=true}}'
SETTINGS = [
    f"layers=[{', '.join(LAYER.format(*sizes) for sizes in [(16, 5), (32, 3), (64, 3)])}]",
    *("input.shift=0", "readout.epochs=8", "readout.least_steps=1", "readout.batch=100", "readout.decay=0"),
]


def trial(constraint, training, test, seed):
    model, *_ = fit(catalogue.load("small-cnn", [*SETTINGS, f"constraint={constraint}"]), training, test, seed=seed)
    filters = model.network[0].weight.numpy(force=True)
    centred = filters - filters.mean((1, 2, 3), keepdims=True)
    pairs = (centred[..., 1:] * centred[..., :-1]).mean() + (centred[..., 1:, :] * centred[..., :-1, :]).mean()
    curve = np.array([[point["training"], point["test"]] for point in model.history.curve])
    errors = 1 - model.accuracy(training), 1 - model.history.scores["accuracy"]
    figures = [*errors, errors[1] - errors[0], curve[2, 0], pairs / 2 / centred.var(), (filters == 0).mean()]
    return 100 * np.array(figures), 100 * curve, filters


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("-o", type=Path, default=Path("claims.png"))
    parser.add_argument("--samples", type=int, default=4000, help="for training, and as many for the test")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    wholes = [data.read(path, data.Target()) for path in (options.train, options.test)]
    training, test = (
        each.subset(np.random.default_rng(0).permutation(len(each))[: options.samples]) for each in wholes
    )
    print(f"{machine()}; per cent, as the mean ± deviation of {options.seeds} seeds")
    print("| constraint | training error | test error | gap | training error early on | smoothness | zeros |")
    print("|---" * 7 + "|")
    figure = Figure(figsize=(1.5 * len(CONSTRAINTS), 3.6), layout="constrained")
    for constraint, (top, bottom) in zip(CONSTRAINTS, figure.subplots(2, len(CONSTRAINTS)).T, strict=True):
        figures, curves, filters = zip(
            *(trial(constraint, training, test, seed) for seed in range(options.seeds)), strict=True
        )
        cells = (
            f"{mean:.1f} ± {spread:.1f}" for mean, spread in zip(np.mean(figures, 0), np.std(figures, 0), strict=True)
        )
        print(f"| {constraint} | {' | '.join(cells)} |", flush=True)
        top.imshow(sheet(filters[0]), interpolation="nearest")
        top.set(title=constraint, xticks=[], yticks=[])
        if constraint == CONSTRAINTS[0]:
            free = np.mean(curves, 0)
            bottom.set_ylabel("error (%)")
        along = np.linspace(10, 100, len(free))
        bottom.plot(along, free, color="silver")
        bottom.plot(along, np.mean(curves, 0), label=["training", "test"])
        bottom.set(xlabel="% of steps", ylim=(0, 1.2 * free.max()))
    bottom.legend(fontsize=8)
    figure.savefig(options.o, dpi=90)


if __name__ == "__main__":
    main()
