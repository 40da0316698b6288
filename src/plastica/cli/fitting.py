"""The commands that take training data: demo, inspect and fit."""

import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from plastica import ranks
from plastica.cli import output
from plastica.cli.paths import check_output
from plastica.data import Dataset
from plastica.data.job import Job, Sources, gather
from plastica.data.signals import windows
from plastica.data.storage import MOST_BYTES_IN_MEMORY
from plastica.data.target import kind_of
from plastica.errors import InputError
from plastica.progress import note
from plastica.recipes import catalogue
from plastica.recipes.schema import Recipe
from plastica.training import costs, fitting, runs
from plastica.training.checkpoints import Checkpoints
from plastica.training.devices import named, usable
from plastica.training.inputs import target_for
from plastica.training.model import Model
from plastica.training.scoring import Answers
from plastica.training.validation import cross_validate
from plastica.training.workspace import Workspace, claim

UNPRINTED = "curve", "penalty", "plan", "members", "label_next", "skipped"
IMBALANCE = 4


@dataclass(frozen=True)
class Choice:
    """The command line's arguments about the network."""

    recipe: str | None
    settings: list[str]
    layout: str | None = None
    donor: Path | None = None

    def job(self, sources: Sources) -> tuple[Recipe | Model, Job]:
        """What a fit starts from, which may depend on the kind of data, and the data."""
        if self.donor:
            donor = self._donor(self.donor)
            return donor, gather(sources, replace(donor.target, layout=self.layout or donor.layout), donor.cut)
        chosen: list[Recipe] = []

        def cut(data: Dataset) -> Dataset:
            if not chosen:
                changes = [*self.settings, *[f"input.rate={data.rate}"] * bool(data.rate)]
                chosen.append(catalogue.load(self.recipe or catalogue.DEFAULT, changes, kind_of(data.shape, data.rate)))
            return windows(data, chosen[0].input.window, chosen[0].input.rate)

        job = gather(sources, replace(target_for(self._some_recipe().input), layout=self.layout), cut)
        return chosen[0], job

    def _some_recipe(self) -> Recipe:
        """Before the data is read, changes are refused only if they suit no kind of data."""
        for kind in "pictures", "signals", "audio":
            with suppress(InputError):
                return catalogue.load(self.recipe or catalogue.DEFAULT, self.settings, kind)
        return catalogue.load(self.recipe or catalogue.DEFAULT, self.settings)

    def _donor(self, run: Path) -> Model:
        if self.recipe or not all(change.strip().startswith(("readout", "input.mirror")) for change in self.settings):
            raise InputError(
                "--from keeps the run's features; leave out --recipe, and --set only readout keys or input.mirror"
            )
        donor = runs.read(run)
        if donor.recipe.backpropagates:
            raise InputError(f"{run}: its features were learned from its labels; use --from with a competitive run")
        donor.recipe = catalogue.revise(donor.recipe.model_dump(), self.settings, str(run))
        return donor


def demo(path: Path | None, overwrite: bool) -> None:
    from plastica.data.digits import demo_digits

    started, (training, test) = time.perf_counter(), demo_digits()
    path = path or Path(tempfile.mkdtemp(prefix="plastica-demo-"))
    with output.progress() as notes, claim(path, overwrite) as space:
        model, _, answers = fitting.fit(catalogue.load(catalogue.DEFAULT), training, test)
        reporting = _save(space, model, Job(training, None, test, {}, {}), answers, notes, None)
    _summarise(model, path, started, reporting, as_json=False)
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
    """Under `torchrun`, the first process owns the run, and the others leave before its report."""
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
            plan = fitting.plan(start, job.parts(), seed)
            if plan != ranks.first(plan):
                raise InputError("the processes have different data, recipes or seeds; give them all the same")
            if not (done := ranks.first(space and space.is_done(plan))):
                checkpoints = space.begin(plan) if space else Checkpoints(path)
                options: Any = {"seed": seed, "device": device, "checkpoints": checkpoints}
                model, answers = _measured(fitting.fit(start, training, job.test, job.unlabelled, **options), training)
        if not space:
            return
        if done:
            note(f"{path}: this fit has finished already")
            model, reporting = runs.read(path), 0.0
        else:
            # A CSV recording has a row for each time, and so will those that the run is asked about.
            tables = "NLC" if "text" in job.originals.get("depths", ()) else None
            model.layout = choice.layout or tables or getattr(start, "layout", None)
            model.notes |= {"plan": plan} | ({"skipped": job.skipped} if job.skipped else {})
            reporting = _save(space, model, job, answers, notes, sources.columns.group)
    _summarise(model, path, started, reporting, as_json)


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
    space: Workspace, model: Model, job: Job, answers: Answers | None, notes: list[str], group: str | None
) -> float:
    """Returns the seconds that the report took."""
    started = time.perf_counter()
    from plastica import report

    with space.finishing() as folder:
        report.draw(model, folder, job, answers, notes, group)
        runs.write(model, folder)
    return time.perf_counter() - started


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
