"""The commands that take training data. Each calls `plastica.api`, and prints the result."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from plastica.api import inspection, runs
from plastica.api.reading import Start
from plastica.cli import output
from plastica.cli.paths import check_file, check_outside
from plastica.data.sources import Sources
from plastica.errors import InputError
from plastica.files import guarded
from plastica.runs import folder

PRINTED = {"samples", "unlabelled", "windows", "mirrored", "self_training_rounds"}


def demo(path: Path | None, overwrite: bool) -> None:
    with output.command(as_json=False) as facts:
        facts |= _summary(runs.demo(path or Path(tempfile.mkdtemp(prefix="plastica-demo-")), overwrite))
    print("Open the report in a browser. Next: plastica fit YOUR_PICTURES -o run")


def inspect(sources: Sources, start: Start, sheet: Path | None, overwrite: bool, as_json: bool) -> None:
    if sheet:
        check_outside(sheet, sources.paths)
        check_file(sheet, [".png"], sources.paths, overwrite)
    sheet = sheet or Path(tempfile.mkdtemp(prefix="plastica-"), "contact-sheet.png")
    with output.command(as_json) as facts, guarded(sheet, overwrite) as new:
        facts |= inspection.inspect(sources, start, new) | {"contact_sheet": str(sheet)}


def fit(sources: Sources, start: Start, path: Path, as_json: bool, **options: Any) -> None:
    check_outside(path, sources.paths)
    with output.command(as_json) as facts:
        if run := runs.fit_run(sources, start, path, **options):
            facts |= _summary(run)


def prune(run: Path, sources: Sources | None, start: Start, path: Path | None, as_json: bool, **options: Any) -> None:
    """Prune on `sources`, or else on the data of the run's own fit."""
    model, path = folder.read(run), path or run.resolve().with_name(f"{run.resolve().name}-pruned")
    if path.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{path}: pruning keeps the run that it starts from; name a folder outside it")
    sources = replace(sources or runs.recorded_sources(model, run), numbers=model.task.name == "regression")
    fit(sources, start, path, as_json, seed=model.seed, **options)


def _summary(run: runs.Run) -> dict[str, Any]:
    model, history = run.model, run.model.history
    facts: dict[str, Any] = {"run": str(run.path), "features": model.width}
    facts |= {} if model.task.name == "regression" else {"classes": len(model.classes)}
    facts |= history.model_dump(include=PRINTED, exclude_none=True) | history.scores
    optional = {
        "member_accuracies": [member.scores["accuracy"] for member in history.members if member.scores],
        "skipped": list(history.skipped),
        "speed_up": run.speed_up and round(run.speed_up, 1),
    }
    facts |= {name: value for name, value in optional.items() if value}
    return facts | {"report": str(run.path / folder.REPORT), "report_seconds": round(run.report_seconds, 1)}
