"""The commands that take training data: demo, inspect and fit."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from plastica import ranks, report
from plastica.cli import output
from plastica.cli.choice import Choice
from plastica.cli.paths import check_output
from plastica.data import Dataset
from plastica.data.job import Job
from plastica.data.sources import Sources
from plastica.data.storage import MOST_BYTES_IN_MEMORY
from plastica.errors import InputError
from plastica.progress import note
from plastica.recipes import catalogue
from plastica.recipes.schema import Recipe
from plastica.training import costs, fitting, pruning, runs
from plastica.training.checkpoints import Checkpoints
from plastica.training.devices import named, usable
from plastica.training.model import Model
from plastica.training.scoring import Answers
from plastica.training.validation import cross_validate
from plastica.training.workspace import Workspace, claim

UNPRINTED = "curve", "penalty", "plan", "members", "label_next", "skipped", "sources"
IMBALANCE = 4


def demo(path: Path | None, overwrite: bool) -> None:
    from plastica.data.digits import demo_digits

    started, (training, test) = time.perf_counter(), demo_digits()
    path = path or Path(tempfile.mkdtemp(prefix="plastica-demo-"))
    with output.progress() as notes, claim(path, overwrite) as space:
        model, _, answers = fitting.fit(catalogue.load(catalogue.DEFAULT), training, test)
        job, trained = Job(training, None, test, {}, {}), time.perf_counter()
        _save(space, model, job, answers, report.study(model, training, job), notes, None)
    _summarise(model, path, started, time.perf_counter() - trained, as_json=False)
    print("Open the report in a browser. Next: plastica fit YOUR_PICTURES -o run")


def inspect(sources: Sources, choice: Choice, sheet: Path | None, as_json: bool) -> None:
    from plastica.report.survey import contact_sheet, survey

    started = time.perf_counter()
    if sheet:
        check_output(sheet, [".png"], sources.paths)
        if sheet.exists():
            raise InputError(f"{sheet}: it exists, and may be a picture of yours; remove it, or give another name")
    with output.progress():
        start, job = choice.job(replace(sources, skip_bad=True))
        reading, facts = time.perf_counter() - started, survey(job)
        contact_sheet(job, sheet := sheet or Path(tempfile.mkdtemp(prefix="plastica-")) / "contact-sheet.png")
        try:
            facts |= _needs(start, job, reading)
        except InputError as error:
            note(f"fit would stop: {error}")
    output.result(facts | {"contact_sheet": str(sheet), "seconds": round(time.perf_counter() - started, 1)}, as_json)


def _needs(start: Recipe | Model, job: Job, reading: float) -> dict[str, Any]:
    """Data with no labels yet is costed as if it had them all."""
    data = job.training or next(iter(job.parts().values()))
    data = data if job.training else replace(data, labels=np.arange(len(data)) % 2)
    counts = len(data), len(job.unlabelled or ()) if job.training else 0
    model = fitting.blank(start, data, counts[1], seed=0)
    for part in job.parts().values():
        _ = part.peak
    costs.check_memory(model, *counts)
    if job.test:
        model.encode(job.test)
    held = sum(
        min(part.samples.size * part.samples.dtype.itemsize, MOST_BYTES_IN_MEMORY) for part in job.parts().values()
    )
    memory = costs.LIBRARIES + held + costs.memory(model, *counts)
    return {
        "fit_seconds": round(reading + costs.seconds(model, data, *counts)),
        "fit_memory_gb": round(memory / 1e9, 1),
    }


def fit(
    sources: Sources, choice: Choice, path: Path, seed: int, device: str, overwrite: bool, resume: bool, as_json: bool
) -> None:
    """Under `torchrun`, the first process owns the run, and the others leave before it is written."""
    started = time.perf_counter()
    check_output(path, None, sources.paths)
    if sources.test and sources.unlabelled and sources.test.resolve().is_relative_to(sources.unlabelled.resolve()):
        raise InputError(f"{sources.test}: it is also given as unlabelled data, so it is no fair test; keep them apart")
    with ExitStack() as stack:
        with ranks.together(cuda=named(device) == "cuda" and torch.cuda.is_available()):
            device, notes = usable(device), stack.enter_context(output.progress(quiet=ranks.rank() > 0))
            space = None if ranks.rank() else stack.enter_context(claim(path, overwrite, resume))
            start, job = choice.job(sources)
            job = job.without_leaks()
            training = job.labelled(sources.data)
            plan, whole = fitting.plan(start, job.parts(), seed), None
            if choice.speed_up is not None and isinstance(start, Model):
                plan, whole = plan | {"speed_up": choice.speed_up, "settings": choice.settings}, start.to(device)
            if plan != ranks.first(plan):
                raise InputError("the processes have different data, recipes or seeds; give them all the same")
            if not (done := ranks.first(space and space.is_done(plan))):
                checkpoints = space.begin(plan) if space else Checkpoints(path)
                options: Any = {"seed": seed, "device": device, "checkpoints": checkpoints}
                start = pruning.pruned(whole, training, choice.speed_up or 0, choice.settings) if whole else start
                fitted = fitting.fit(start, training, job.test, job.unlabelled, **options)
                model, answers = _beside(whole, fitted, job) if whole else _measured(fitted, training)
                del fitted
                trained, found = time.perf_counter(), report.study(model, training, job)
        if not space:
            return
        if done:
            note(f"{path}: this fit has finished already")
            model, reporting = runs.read(path), 0.0
        else:
            # A CSV recording has a row for each time, and so will those that the run is asked about.
            tables = "NLC" if "text" in job.originals.get("depths", ()) else None
            model.layout = choice.layout or tables or getattr(start, "layout", None)
            model.notes |= {"plan": plan, "sources": sources.record(path)}
            model.notes |= {"skipped": job.skipped} if job.skipped else {}
            _save(space, model, job, answers, found, notes, sources.columns.group)
            reporting = time.perf_counter() - trained
            if whole:
                model.notes["speed_up"] = round(pruning.measured_speed_up(whole, model, training), 1)
    _summarise(model, path, started, reporting, as_json)


def prune(run: Path, sources: Sources | None, choice: Choice, path: Path | None, device: str, *flags: bool) -> None:
    """Without `sources`, on the data of the run's own fit."""
    model, path = runs.read(run), path or run.resolve().with_name(f"{run.resolve().name}-pruned")
    if path.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{path}: pruning keeps the run that it starts from; name a folder outside it")
    sources = sources or Sources.recorded(model.notes.get("sources"), run)
    fit(replace(sources, numbers=model.task == "regression"), choice, path, model.seed, device, *flags)


def _beside(whole: Model, fitted: fitting.Fitted, job: Job) -> tuple[Model, Answers | None]:
    """A pruned model, with the score of the `whole` one."""
    if job.test:
        scores = Answers.of(whole, job.test).scores()
        fitted.model.notes |= {f"unpruned_{name}": scores[name] for name in ("accuracy", "r2") if name in scores}
    else:
        note("the units were chosen with every label, so nothing is left to validate on; give --test for an accuracy")
    return fitted.model, fitted.tested


def _measured(fitted: fitting.Fitted, training: Dataset) -> tuple[Model, Answers | None]:
    """Without test data, by cross-validation."""
    model, trainer, answers = fitted
    if not answers and (answers := cross_validate(model, trainer, training)):
        model.notes |= {f"cv_{name}": score for name, score in answers.scores().items()}
    if trainer and model.task == "classification" and trainer.class_weight == "equal":
        counts = np.bincount(model.encode(training))
        if counts.max() > IMBALANCE * counts.min():
            note("some classes are rare; to find more of them, --set readout.class_weight=balanced")
    return model, answers


def _save(
    space: Workspace,
    model: Model,
    job: Job,
    answers: Answers | None,
    found: report.Findings,
    notes: list[str],
    group: str | None,
) -> None:
    with space.finishing() as folder:
        report.draw(model, folder, job, answers, found, notes, group)
        runs.write(model, folder)


def _summarise(model: Model, path: Path, started: float, reporting: float, as_json: bool) -> None:
    facts = {"run": str(path), "features": model.width}
    facts |= {} if model.task == "regression" else {"classes": len(model.classes)}
    facts |= {name: value for name, value in model.notes.items() if name not in UNPRINTED}
    if scores := [member["accuracy"] for member in model.notes.get("members", ()) if "accuracy" in member]:
        facts["member_accuracies"] = scores
    if skipped := model.notes.get("skipped"):
        facts["skipped"] = list(skipped)
    facts |= {"report": str(path / runs.REPORT), "report_seconds": round(reporting, 1)}
    facts["seconds"] = round(time.perf_counter() - started, 1)
    output.result(facts, as_json)
