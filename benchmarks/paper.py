"""Redraws the tables and figures of Shinozaki 2019, with the paper's numbers beside ours.

    python benchmarks/paper.py -o FOLDER [--mnist TRAIN TEST] [--cifar TRAIN TEST] [--imagenet TRAIN TEST]
                               [--cifar-steps N] [--device D]

Runs are kept in FOLDER, so the command can be stopped and repeated. A data set that is not given is "not run".
Each of two runs on CIFAR-10 takes an hour of two cores for its 75,000 competitive steps; --cifar-steps cuts them.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure

from plastica.nn import CompetitiveConv
from plastica.report.filters import filters_of, sheet
from plastica.runs import folder as runs

WITHOUT = "competition, no conscience"
PUBLISHED = {
    "mnist": {"backpropagation": "0.90", "competition": "1.79", WITHOUT: ""},
    "cifar": {"backpropagation": "37.74", "competition": "39.31", WITHOUT: ""},
    "imagenet": {"competition": "87.72, top-5 73.84"},
}
"""Test errors in per cent, from tables B.1, B.2 and 1."""
RECIPES = {"mnist": "paper-mnist", "cifar": "paper-cifar10", "imagenet": "paper-imagenet"}
SHOWN = 100


def trained(name, method, options):
    (train, test), run = getattr(options, name), options.output / f"{name}-{method.replace(',', '').replace(' ', '-')}"
    command = [sys.executable, "-m", "plastica", "fit", train, "--test", test, "-o", run, "--resume"]
    command += ["--device", options.device, "--recipe", RECIPES[name] + "-backprop" * (method == "backpropagation")]
    command += ["--set=learning.conscience=none"] * (method == WITHOUT)
    if name == "cifar" and options.cifar_steps and method != "backpropagation":
        command.append(f"--set=learning.steps={options.cifar_steps}")
    subprocess.run(command, check=True, stdout=sys.stderr)
    return runs.read(run)


def two_layers(model):
    """The first layer's filters, and the second's as the pictures that they add up from the first's."""
    first, *later = (torch.from_numpy(own) for own in filters_of(model.network))
    second = next(own for own in later if own.shape[1] != first.shape[1])
    if second.shape[1] != len(first):
        return [first.numpy()]
    seen = F.conv_transpose2d(F.interpolate(second[:SHOWN] - second.mean(0), scale_factor=2.0), first - first.mean(0))
    return [first.numpy()[:SHOWN], seen.numpy()]


def draw(name, models, folder):
    figure = Figure(figsize=(3.2 * len(models) + 5, 6.4), layout="constrained")
    grid = figure.add_gridspec(2, len(models) + 1, width_ratios=[1] * len(models) + [1.5])
    curves = figure.add_subplot(grid[:, -1], xlabel="steps with labels", ylabel="test error (%)", yscale="log")
    for column, (method, model) in enumerate(models.items()):
        for row, filters in enumerate(two_layers(model)):
            axes = figure.add_subplot(grid[row, column], title=f"{method}: layer {row + 1}")
            axes.imshow(sheet(filters), interpolation="nearest")
            axes.title.set_fontsize(10)
            axes.set_axis_off()
        steps, errors = np.array([(point["step"], 100 * point["test"]) for point in model.history.curve]).T
        (line,) = curves.plot(steps, errors, label=method)
        if published := PUBLISHED[name][method]:
            curves.axhline(float(published.split(",")[0]), color=line.get_color(), linestyle=":", label="the paper's")
    curves.yaxis.set_minor_formatter("{x:g}")
    curves.yaxis.set_major_formatter("{x:g}")
    curves.legend()
    figure.savefig(folder / f"paper-{name}.png", dpi=70)


def ours(model):
    error = f"{100 - 100 * model.history.scores['accuracy']:.2f}"
    error += (
        f", top-5 {100 - 100 * model.history.scores['top5_accuracy']:.2f}"
        if "top5_accuracy" in model.history.scores
        else ""
    )
    layers = [module for module in model.network.modules() if isinstance(module, CompetitiveConv)]
    working = (f"{int((layer.share * layer.out_channels > 0.01).sum())} of {layer.out_channels}" for layer in layers)
    return f"{error} | {model.recipe.learning.steps or ''} | {', '.join(working)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    for name in PUBLISHED:
        parser.add_argument(f"--{name}", nargs=2, type=Path)
    parser.add_argument("--cifar-steps", type=int)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    lines = ["| data | method | the paper's error (%) | ours | competitive steps | units at work |", "|---" * 6 + "|"]
    for name, published in PUBLISHED.items():
        models = {method: trained(name, method, options) for method in published if getattr(options, name)}
        if models:
            draw(name, models, options.output)
        for method, error in published.items():
            lines.append(f"| {name} | {method} | {error} | {ours(models[method]) if models else 'not run | |'} |")
    (options.output / "tables.md").write_text(table := "\n".join(lines) + "\n", encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
