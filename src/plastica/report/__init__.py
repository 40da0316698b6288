"""Pictures of what a run has learned."""

from pathlib import Path

from plastica.report.charts import error_curve, win_shares
from plastica.report.filters import filter_sheet
from plastica.training.model import Model
from plastica.training.runs import PICTURES


def draw(model: Model, folder: Path) -> None:
    """Each picture that applies to `model`."""
    for name, figure in zip(PICTURES, (filter_sheet(model), win_shares(model), error_curve(model)), strict=True):
        if figure is not None:
            figure.savefig(folder / name, dpi=100)
