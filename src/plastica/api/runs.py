"""A fit from files to a run folder, and a run's way back to training."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from plastica import distributed, report
from plastica.analysis.findings import Findings, study
from plastica.api.fitting import Options, fit
from plastica.api.reading import Start, read_job
from plastica.data.job import Job
from plastica.data.sources import Sources
from plastica.errors import InputError
from plastica.model import Model, devices
from plastica.progress import note, recorded_notes
from plastica.readouts.base import SolvedSettings
from plastica.recipes import catalogue
from plastica.recipes.files import DEFAULT
from plastica.recipes.schema import Recipe
from plastica.runs import folder, manifest
from plastica.runs.state_files import read_state, write_state
from plastica.runs.workspace import Workspace, claim
from plastica.training.checkpoints import Checkpoints
from plastica.training.context import Context
from plastica.training.pruning import measured_speed_up
from plastica.training.readout import ReadoutTrainer

IMBALANCE = 4


class Run(NamedTuple):
    """A finished run."""

    model: Model
    path: Path
    report_seconds: float = 0.0
    speed_up: float | None = None


def fit_run(
    sources: Sources, start: Start, path: Path, seed: int, device: str, overwrite: bool, resume: bool
) -> Run | None:
    """Read, fit, validate, save and report. Under `torchrun`, only the main process saves and returns the run."""
    if sources.test and sources.unlabelled and sources.test.resolve().is_relative_to(sources.unlabelled.resolve()):
        raise InputError(f"{sources.test}: it is also given as unlabelled data, so it is no fair test; keep them apart")
    with ExitStack() as stack:
        notes = stack.enter_context(recorded_notes())
        with distributed.process_group(cuda=devices.resolve(device) == "cuda" and torch.cuda.is_available()):
            options = Options(
                seed, devices.checked(device), validate=True, speed_up=start.speed_up, settings=start.settings
            )
            workspace = stack.enter_context(claim(path, overwrite, resume)) if distributed.is_main_process() else None
            origin, job = start.read(sources := start.grouped(sources))
            job.labelled(sources.data)
            plan = _plan(origin, job, options)
            if distributed.broadcast(workspace and workspace.is_done(plan)):
                note(f"{path}: this fit has finished already")
                return Run(folder.read(path), path) if workspace else None
            model, job, predictions, context = fit(origin, job, options, _checkpoints(workspace, plan))
            context.trainer = None
            _note_imbalance(model, job)
            with model.caching(context.features):
                started, findings = time.perf_counter(), study(model, job, predictions, report.pictures)
        if not workspace:
            return None
        # A CSV recording has a row for each time, and so will those that the run is asked about.
        model.layout = start.layout or ("NLC" if "text" in job.originals.get("depths", ()) else model.layout)
        model.history.plan, model.history.sources, model.history.skipped = plan, sources.record(path), job.skipped
        _save(workspace, model, job, findings, notes, sources.columns.group)
    seconds, pruned = time.perf_counter() - started, isinstance(origin, Model) and start.speed_up is not None
    return Run(model, path, seconds, measured_speed_up(origin, model, job.labelled(path)) if pruned else None)  # type: ignore[arg-type]


def demo(path: Path, overwrite: bool) -> Run:
    """Do the whole job on scikit-learn's digits."""
    from plastica.data.digits import demo_digits

    training, test = demo_digits()
    with claim(path, overwrite) as workspace:
        model, job, predictions, _ = fit(catalogue.load(DEFAULT), Job(training, None, test, {}, {}))
        started = time.perf_counter()
        _save(workspace, model, job, study(model, job, predictions, report.pictures), [], None)
    return Run(model, path, time.perf_counter() - started)


def recorded_sources(model: Model, run: Path) -> Sources:
    """Return the data of a run's own fit."""
    return replace(Sources.recorded(model.history.sources, run), numbers=model.task.name == "regression")


def save(model: Model, trainer: ReadoutTrainer | None, path: Path, overwrite: bool) -> None:
    """Write a run without a report; with the `trainer`'s sums, it can take more labels once loaded."""
    with claim(path, overwrite) as workspace, workspace.finishing() as new:
        folder.write(model, new)
        if trainer:
            write_state(new / folder.SUMS, trainer.state_dict() | {"bias": model.readout.bias.tolist()})


def load_trainer(model: Model, run: Path) -> ReadoutTrainer:
    """Return a loaded run's trainer, from its stored sums, or else from the data that `plastica fit` read."""
    if (run / folder.SUMS).is_file():
        state, trainer = read_state(run / folder.SUMS, model.device), ReadoutTrainer(model, model.recipe.readout)
        if state.pop("bias") != model.readout.bias.tolist() or state["digest"] != model.features_digest():
            raise InputError(
                f"{run}: its sums are not those of the loaded network; load it again, or fit with features="
            )
        trainer.load_state_dict(state)
        return trainer
    if not (model.history.sources and model.history.plan and isinstance(model.recipe.readout, SolvedSettings)):
        raise InputError(f"{run}: it keeps no sums of a ridge readout to add to; call fit(X, y, features=estimator)")
    job = read_job(model, recorded_sources(model, run))
    if job.labelled(run).fingerprint() != model.history.plan["labelled"]:
        raise InputError(f"{run}: its data has changed since the fit; call fit(X, y, features=estimator)")
    (trainer := (context := Context(job.without_leaks().training)).readout(model)).accumulate(context)
    return trainer


def _plan(origin: Recipe | Model, job: Job, options: Options) -> dict[str, Any]:
    """Return all that decides a fit's result, as JSON, once every process agrees on it."""
    recipe = origin if isinstance(origin, Recipe) else origin.recipe
    plan: dict[str, Any] = {"format": manifest.FORMAT, "recipe": recipe.model_dump(), "seed": options.seed}
    plan |= {"from": origin.features_digest()} if isinstance(origin, Model) else {}
    plan |= {} if options.speed_up is None else {"speed_up": options.speed_up, "settings": options.settings}
    plan |= {role: data.fingerprint() for role, data in job.parts().items()}
    if plan != distributed.broadcast(plan):
        raise InputError("the processes have different data, recipes or seeds; give them all the same")
    return plan


def _checkpoints(workspace: Workspace | None, plan: dict[str, Any]) -> Checkpoints:
    """Return checkpoints that the main process reads and writes."""
    path = workspace and workspace.begin(plan)
    last = distributed.broadcast(read_state(path) if path and path.exists() else None)
    return Checkpoints(last, partial(write_state, path) if path else lambda _: None)


def _note_imbalance(model: Model, job: Job) -> None:
    if job.training and model.task.name == "classification" and model.recipe.readout.class_weight == "equal":
        counts = np.bincount(model.targets(job.training))
        if counts.max() > IMBALANCE * counts.min():
            note("some classes are rare; to find more of them, --set readout.class_weight=balanced")


def _save(
    workspace: Workspace, model: Model, job: Job, findings: Findings, notes: list[str], group: str | None
) -> None:
    with workspace.finishing() as new:
        model.history.label_next = report.write(new, model, job, findings, notes, group)
        folder.write(model, new)
