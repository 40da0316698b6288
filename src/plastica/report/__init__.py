"""Pictures of what a run has learned, and its report."""

from pathlib import Path

from plastica.data.job import Job
from plastica.files import digest
from plastica.progress import track, tracking
from plastica.report import page, suggestions
from plastica.report.charts import error_curve, win_shares
from plastica.report.comparison import affordable
from plastica.report.filters import filter_sheet
from plastica.training.model import Model
from plastica.training.runs import LABEL_NEXT, PICTURES, REPORT
from plastica.training.scoring import Answers


def draw(model: Model, folder: Path, job: Job, answers: Answers | None, notes: list[str], group: str | None) -> None:
    """Each file that applies to `model`. `group` is the heading of the table's column of groups."""
    for _ in track([None], "Writing the report", None):
        with tracking(None):
            for name, figure in zip(
                PICTURES, (filter_sheet(model), win_shares(model), error_curve(model)), strict=True
            ):
                if figure is not None:
                    figure.savefig(folder / name, dpi=100)
            wanted = None
            if job.training and job.unlabelled and job.training.required_labels().size == len(job.training):
                wanted = suggestions.suggest(model, job.unlabelled, affordable(model, len(job.unlabelled)))
                suggestions.write_table(folder / LABEL_NEXT, wanted[0], job.training, group)
                model.notes["label_next"] = digest(folder / LABEL_NEXT)
            page.write(folder / REPORT, model, job, answers, wanted, notes)
