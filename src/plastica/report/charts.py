"""A run's picture files: its filters, each unit's share of wins, and the readout's error curve."""

import io
import math

import numpy as np
from matplotlib.figure import Figure

from plastica.model import Model
from plastica.nn import CompetitiveConv
from plastica.report.filters import filters_of, sheet, shown
from plastica.runs.folder import PICTURES

MAX_LAYERS = 9


def pictures(model: Model) -> dict[str, bytes]:
    """Return the files that apply to `model`, by name."""
    files = {}
    for name, figure in zip(PICTURES, (filter_sheet(model), win_shares(model), error_curve(model)), strict=True):
        if figure is not None:
            figure.savefig(file := io.BytesIO(), format="png", dpi=100)
            files[name] = file.getvalue()
    return files


def filter_sheet(model: Model) -> Figure | None:
    layers = list(filters_of(model.network))[:MAX_LAYERS]
    if not layers:
        return None
    columns = min(3, len(layers))
    rows = math.ceil(len(layers) / columns)
    figure = Figure(figsize=(4 * columns, 4.2 * rows))
    figure.subplots_adjust(0.01, 0.01, 0.99, 1 - 0.08 / rows, 0.05, 0.12)
    for number, filters in enumerate(layers, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(sheet(filters), interpolation="nearest" if filters.ndim > 3 else "auto")
        axes.set_title(f"convolution {number}: {len(shown(filters))} of {len(filters)} filters", fontsize=10)
        axes.set_axis_off()
    return figure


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
    """Plot the readout's errors against the first entry of each point."""
    if not (curve := model.history.curve):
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
