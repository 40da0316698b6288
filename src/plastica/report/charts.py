"""Each unit's share of wins, and the readout's error curve."""

import numpy as np
from matplotlib.figure import Figure

from plastica.nn import CompetitiveConv
from plastica.training.model import Model


def win_shares(model: Model) -> Figure | None:
    layers = [module for module in model.network.modules() if isinstance(module, CompetitiveConv)]
    if not layers or not model.recipe.learning.steps:
        return None
    figure = Figure(figsize=(7, 4.5))
    axes = figure.add_subplot(xlabel="units, busiest first (%)", ylabel="share of wins ÷ an equal share")
    for number, layer in enumerate(layers, 1):
        share = np.sort(layer.share.numpy(force=True))[::-1] * layer.out_channels / layer.groups
        label = f"convolution {number}: {(share > 0.01).sum()} of {len(share)} units at work"
        axes.plot(np.linspace(0, 100, len(share)), share, label=label)
    axes.axhline(1, color="grey", linewidth=0.5)
    axes.set_yscale("symlog", linthresh=1)
    axes.set_ylim(bottom=0)
    axes.set_title("Wins at the end of learning")
    axes.legend()
    return figure


def error_curve(model: Model) -> Figure | None:
    """The first entry of each point is what the curve runs along."""
    if not (curve := model.notes.get("curve")):
        return None
    along, *errors = curve[0]
    figure = Figure(figsize=(7, 4.5))
    axes = figure.add_subplot(xlabel=along, ylabel="error (%)", xscale="linear" if along == "step" else "log")
    for name in errors:
        axes.plot([point[along] for point in curve], [100 * point[name] for point in curve], ".-", label=name)
    axes.set_ylim(bottom=0)
    axes.set_title("The readout's error")
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
