"""Draws a run's report and pictures. It computes nothing from the model, and changes nothing."""

from pathlib import Path

from plastica.analysis.findings import Findings
from plastica.data.job import Job
from plastica.files import digest
from plastica.model import Model
from plastica.report import page
from plastica.report.label_table import write_table
from plastica.runs.folder import LABEL_NEXT, REPORT


def pictures(model: Model) -> dict[str, bytes]:
    """Return the picture files that apply to `model`. Only the process that draws them waits for matplotlib."""
    from plastica.report import charts

    return charts.pictures(model)


def write(folder: Path, model: Model, job: Job, findings: Findings, notes: list[str], group: str | None) -> str | None:
    """Write the report's files, and return the digest of any label table. `group` is that table's column of groups."""
    for name, content in findings.pictures.items():
        (folder / name).write_bytes(content)
    page.write(folder / REPORT, model, job, findings, notes)
    if not findings.suggested:
        return None
    write_table(folder / LABEL_NEXT, findings.suggested[0], job.labelled(folder), group)
    return digest(folder / LABEL_NEXT)
