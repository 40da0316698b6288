"""Pictures of what a run has learned, and its report."""

from pathlib import Path

from plastica.data.job import Job
from plastica.files import digest
from plastica.report import page, suggestions
from plastica.report.findings import Findings, study
from plastica.training.model import Model
from plastica.training.runs import LABEL_NEXT, REPORT
from plastica.training.scoring import Answers

__all__ = ["Findings", "draw", "study"]


def draw(
    model: Model, folder: Path, job: Job, answers: Answers | None, found: Findings, notes: list[str], group: str | None
) -> None:
    """Each file that applies to `model`. `group` is the heading of the table's column of groups."""
    for name, content in found.pictures.items():
        (folder / name).write_bytes(content)
    if found.wanted:
        suggestions.write_table(folder / LABEL_NEXT, found.wanted[0], job.labelled(folder), group)
        model.notes["label_next"] = digest(folder / LABEL_NEXT)
    page.write(folder / REPORT, model, job, answers, found, notes)
