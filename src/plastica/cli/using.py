"""The commands that take a run: evaluate, predict, embed and export."""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from plastica import data, export, robustness
from plastica.cli import output
from plastica.cli.paths import check_output
from plastica.data import Dataset, sheets
from plastica.data.job import held_out, only_labelled
from plastica.data.labelling import with_labels
from plastica.data.signals import by_recording
from plastica.data.sources import Sources
from plastica.errors import InputError
from plastica.files import staged
from plastica.kernels import dense
from plastica.progress import note
from plastica.training import runs
from plastica.training.devices import usable
from plastica.training.model import Model
from plastica.training.scoring import Answers

HEADINGS = ["sample", "label", "confidence"]


def _read(model: Model, sources: Sources, paths: list[Path], layout: str | None) -> Dataset:
    target = replace(model.target, layout=layout or model.layout, table=sources.labels and sources.labels.resolve())
    found = data.read_many(paths, target, sources.skip_bad)
    for file, cause in found.skipped.items():
        note(f"{file} is skipped ({cause})")
    return found


def _scored(model: Model, sources: Sources, layout: str | None, split: str | None) -> Dataset:
    sources = replace(sources, numbers=model.task == "regression")
    (found,) = with_labels([_read(model, sources, [sources.data], layout)], sources)
    return only_labelled(held_out(model.cut(found), split))


def _asked(model: Model, paths: list[Path], layout: str | None, split: str | None, skip_bad: bool) -> Dataset:
    found = model.cut(_read(model, Sources(paths[0], skip_bad=skip_bad), paths, layout))
    return held_out(found, split) if split else found


def evaluate(run: Path, sources: Sources, layout: str | None, split: str | None, device: str, as_json: bool) -> None:
    started = time.perf_counter()
    with output.progress():
        model = export.read(run).to(usable(device))
        dataset = _scored(model, sources, layout, split)
        facts = {"samples": len(dataset.firsts)} | Answers.of(model, dataset).scores()
    output.result(facts | {"seconds": round(time.perf_counter() - started, 1)}, as_json)


def stress(
    paths: list[Path],
    sources: Sources,
    layout: str | None,
    split: str | None,
    device: str,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """The first run is measured, and the others are its surrogates."""
    started = time.perf_counter()
    with output.progress():
        model, *surrogates = (runs.read(path).to(usable(device)) for path in paths)
        facts = robustness.measure(model, _scored(model, sources, layout, split), surrogates, **options)
        if not surrogates:
            note("no attack was transferred; give --surrogate RUN, such as one of --recipe small-cnn")
    output.result(facts | {"seconds": round(time.perf_counter() - started, 1)}, as_json)


def predict(
    run: Path,
    sources: list[Path],
    path: Path | None,
    layout: str | None,
    split: str | None,
    skip_bad: bool,
    windows: bool,
    device: str,
) -> None:
    if path:
        check_output(path, [".csv"], sources)
        _check_replaceable(path)
    with output.progress():
        model = export.read(run).to(usable(device))
        dataset = _asked(model, sources, layout, split, skip_bad)
        outputs = model.probabilities(dataset)
        if windows:
            starts = (np.zeros(len(dataset)) if dataset.starts is None else dataset.starts) / (
                model.recipe.input.rate or 1
            )
            lines = zip(_predictions(model, dataset, np.arange(len(dataset)), outputs), starts, strict=True)
            rows = chain([[*HEADINGS, "start"]], ([*line, f"{start:.10g}"] for line, start in lines))
        else:
            rows = chain([HEADINGS], _predictions(model, dataset, *by_recording(dataset, outputs)))
    if path is None:
        sheets.write(sys.stdout, rows)
        return
    with staged(path) as new, new.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        sheets.write(file, rows)


def _check_replaceable(path: Path) -> None:
    """Earlier predictions are replaced, but never a table of labels."""
    if path.is_file():
        with path.open("rb") as file:
            if (first := file.readline(200).strip()) and not first.startswith(",".join(HEADINGS).encode()):
                raise InputError(f"{path}: it holds something other than predictions; remove it, or give another name")


def _predictions(model: Model, dataset: Dataset, places: np.ndarray, outputs: np.ndarray) -> Iterator[list[str]]:
    """Several labels or numbers are joined by semicolons. The confidence of several labels is the least sure one's."""
    for row, own in zip(places.tolist(), outputs, strict=True):
        if model.task == "classification":
            label, confidence = str(model.classes[own.argmax()]), f"{own.max():.4f}"
        elif model.task == "multi-label":
            label, confidence = ";".join(map(str, model.classes[own > 0.5])), f"{np.maximum(own, 1 - own).min():.4f}"
        else:
            label, confidence = ";".join(f"{number:.7g}" for number in own), ""
        yield [dataset.name(row), label, confidence]


def embed(
    run: Path, sources: list[Path], path: Path, layout: str | None, split: str | None, skip_bad: bool, device: str
) -> None:
    check_output(path, [".npy"], sources)
    with output.progress():
        model = export.read(run).to(usable(device))
        dataset = _asked(model, sources, layout, split, skip_bad)
        with staged(path) as new, new.open("wb") as file:
            header = {
                "descr": np.dtype(np.float32).str,
                "fortran_order": False,
                "shape": (len(dataset.firsts), model.width),
            }
            np.lib.format.write_array_header_1_0(file, header)
            if dataset.recordings is not None:
                file.write(by_recording(dataset, model.all_features(dataset).numpy(force=True))[1].data)
                return
            for _, features in model.features(dataset):
                file.write(dense(features).contiguous().numpy(force=True).data)


def export_run(run: Path, path: Path, test: Sources | None, as_json: bool) -> None:
    check_output(path, export.SUFFIXES, [])
    if path.name == runs.WEIGHTS and (path.parent / runs.MANIFEST).exists():
        raise InputError(f"{path}: it holds a run's own weights; give the export another name")
    with output.progress():
        model = runs.read(run)
        dataset = _scored(model, test, None, None) if test else None
        with staged(path) as new:
            export.write(model, new)
            facts = export.compare(model, export.read(new), dataset)
        if not test:
            note("the file was checked on noise; --test DATA gives its accuracy")
    output.result({"file": str(path), "bytes": path.stat().st_size} | export.contents(model) | facts, as_json)
