"""What each command does."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from plastica import data, export
from plastica.cli import output
from plastica.data import Target
from plastica.errors import InputError
from plastica.files import staged
from plastica.kernels import dense
from plastica.recipes import catalogue
from plastica.recipes.schema import Recipe
from plastica.training import fitting, runs
from plastica.training.devices import usable
from plastica.training.model import Model
from plastica.training.workspace import Workspace, claim


def demo(path: Path | None, overwrite: bool) -> None:
    from plastica.data.digits import demo_digits

    started = time.perf_counter()
    path = path or Path(tempfile.mkdtemp(prefix="plastica-demo-"))
    with output.progress(), claim(path, overwrite) as space:
        model, _ = fitting.fit(catalogue.load(catalogue.DEFAULT), *demo_digits())
        _save(model, space)
    _summarise(model, path, started, as_json=False)
    print("Open filters.png in that folder to see what it learned. Next: plastica fit YOUR_PICTURES -o run")


def fit(
    source: Path,
    path: Path,
    test_source: Path | None,
    unlabelled_source: Path | None,
    donor: Path | None,
    name: str | None,
    settings: list[str],
    seed: int,
    device: str,
    overwrite: bool,
    resume: bool,
    as_json: bool,
) -> None:
    started = time.perf_counter()
    start, target = _from_run(donor, name, settings) if donor else _from_recipe(name or catalogue.DEFAULT, settings)
    device = usable(device)
    for folder in filter(None, (source, test_source, unlabelled_source)):
        if path.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{path}: it lies inside the data, where it would be read as a class; put the run elsewhere"
            )
    if test_source and unlabelled_source and test_source.resolve().is_relative_to(unlabelled_source.resolve()):
        raise InputError(f"{test_source}: it is also given as unlabelled data, so it is no fair test; keep them apart")
    with output.progress(), claim(path, overwrite, resume) as space:
        training = data.read(source, target)
        alike = Target(training.shape[1:], channels=training.shape[0])
        test, unlabelled = (data.read(other, alike) if other else None for other in (test_source, unlabelled_source))
        plan = fitting.plan(start, training, test, unlabelled, seed)
        if space.is_done(plan):
            model = runs.read(path)
        else:
            model, _ = fitting.fit(
                start, training, test, unlabelled, seed=seed, device=device, checkpoints=space.begin(plan)
            )
            model.notes["plan"] = plan
            _save(model, space)
    _summarise(model, path, started, as_json)


def _from_recipe(name: str, settings: list[str]) -> tuple[Recipe | Model, Target]:
    recipe = catalogue.load(name, settings)
    return recipe, Target((recipe.input.size,) * 2 if recipe.input.size else None, recipe.input.longest_side)


def _from_run(run: Path, name: str | None, settings: list[str]) -> tuple[Recipe | Model, Target]:
    if name or not all(setting.strip().startswith(("readout", "input.mirror")) for setting in settings):
        raise InputError(
            "--from keeps the run's features; leave out --recipe, and --set only readout keys or input.mirror"
        )
    donor = runs.read(run)
    if donor.recipe.backpropagates:
        raise InputError(f"{run}: its features were learned from its labels; use --from with a competitive run")
    donor.recipe = catalogue.revise(donor.recipe.model_dump(), settings, str(run))
    return donor, donor.target


def _save(model: Model, space: Workspace) -> None:
    from plastica import report

    with space.finishing() as folder:
        runs.write(model, folder)
        report.draw(model, folder)


def _summarise(model: Model, path: Path, started: float, as_json: bool) -> None:
    notes = {name: value for name, value in model.notes.items() if name not in ("curve", "penalty", "plan", "members")}
    if scores := [member["accuracy"] for member in model.notes.get("members", ()) if "accuracy" in member]:
        notes["members"] = scores
    facts = {"run": str(path), "classes": len(model.classes), "features": model.width, **notes}
    output.result(facts | {"seconds": round(time.perf_counter() - started, 1)}, as_json)


def _open(run: Path, source: Path, device: str) -> tuple[Model, data.Dataset]:
    model = export.read(run).to(usable(device))
    return model, data.read(source, model.target)


def _check_suffix(path: Path, suffix: str) -> None:
    """A slip of the hand must not replace a picture, a data file or a run's weights."""
    if path.suffix.lower() != suffix:
        raise InputError(f"{path}: the output is a {suffix} file; end its name with {suffix}")


def evaluate(run: Path, source: Path, device: str, as_json: bool) -> None:
    started = time.perf_counter()
    with output.progress():
        model, dataset = _open(run, source, device)
        facts = {"samples": len(dataset), "accuracy": model.accuracy(dataset)}
    output.result(facts | {"seconds": round(time.perf_counter() - started, 1)}, as_json)


def predict(run: Path, source: Path, path: Path | None, device: str) -> None:
    if path:
        _check_suffix(path, ".csv")
    with output.progress():
        model, dataset = _open(run, source, device)
        chances = model.probabilities(dataset)
    rows = zip(
        map(dataset.name, range(len(dataset))), map(str, model.classes[chances.argmax(1)]), chances.max(1), strict=True
    )
    if path is None:
        output.write_predictions(sys.stdout, rows)
        return
    with staged(path) as new, new.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        output.write_predictions(file, rows)


def export_run(run: Path, path: Path, test_source: Path | None, as_json: bool) -> None:
    if path.suffix.lower() not in export.SUFFIXES:
        raise InputError(f"{path}: an export is ONNX or safetensors; end its name with {' or '.join(export.SUFFIXES)}")
    if path.name == runs.WEIGHTS and (path.parent / runs.MANIFEST).exists():
        raise InputError(f"{path}: it holds a run's own weights; give the export another name")
    with output.progress():
        model = runs.read(run)
        test = data.read(test_source, model.target) if test_source else None
        with staged(path) as new:
            export.write(model, new)
            facts = export.compare(model, export.read(new), test)
    output.result({"file": str(path), "bytes": path.stat().st_size} | export.contents(model) | facts, as_json)


def embed(run: Path, source: Path, path: Path, device: str) -> None:
    _check_suffix(path, ".npy")
    with output.progress():
        model, dataset = _open(run, source, device)
        with staged(path) as new, new.open("wb") as file:
            header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (len(dataset), model.width)}
            np.lib.format.write_array_header_1_0(file, header)
            for _, features in model.features(dataset):
                file.write(dense(features).contiguous().numpy(force=True).data)
