"""The commands that take a run. Each calls `plastica.api`, and prints or writes the result."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plastica import export, robustness
from plastica.api import reading
from plastica.cli import output
from plastica.cli.paths import check_file, check_outside
from plastica.data import Dataset, sheets
from plastica.data.signals import by_recording
from plastica.data.sources import Sources
from plastica.errors import InputError
from plastica.files import check_replaceable, guarded
from plastica.kernels import dense
from plastica.model import Model, devices
from plastica.progress import note
from plastica.runs import folder


def evaluate(run: Path, sources: Sources, layout: str | None, split: str | None, device: str, as_json: bool) -> None:
    with output.command(as_json) as facts:
        model = export.read(run).to(devices.checked(device))
        predictions = model.evaluate(reading.read_labelled(model, sources, layout, split))
        facts |= {"samples": len(predictions.targets)} | predictions.scores


def measure_robustness(
    runs: list[Path],
    sources: Sources,
    layout: str | None,
    split: str | None,
    device: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure the first of `runs`, with the others as its surrogates."""
    with output.command(as_json) as facts:
        model, *surrogates = (folder.read(run).to(devices.checked(device)) for run in runs)
        facts |= robustness.measure(model, reading.read_labelled(model, sources, layout, split), surrogates, **options)
        if not surrogates:
            note("no attack was transferred; give --surrogate RUN, such as one of --recipe small-cnn")


def predict(
    run: Path, paths: list[Path], path: Path | None, windows: bool, device: str, overwrite: bool, **options: Any
) -> None:
    if path:
        check_file(path, [".csv"], paths, overwrite)
    with output.progress():
        model = export.read(run).to(devices.checked(device))
        data = reading.read_samples(model, paths, **options)
        if path:
            check_outside(path, paths, data.name(0))
        rows = _table(model, data, model.outputs_and_novelty(data), windows)
    if path is None:
        sheets.write(sys.stdout, rows)
        return
    with guarded(path, overwrite) as new:
        sheets.save(new, rows)


def _table(model: Model, data: Dataset, outputs: np.ndarray, windows: bool) -> list[Sequence[str]]:
    """Return the headings, and a row for each sample, or for each of its `windows`. `outputs` end with the novelty."""
    rows, outputs = (np.arange(len(data)), outputs) if windows else by_recording(data, outputs)
    outputs, unfamiliar, task = outputs[:, :-1], outputs[:, -1] > 1, model.task
    confidence = task.confidence(outputs)
    columns = {
        "sample": map(data.name, rows.tolist()),
        "label": map(task.text, task.decode(outputs)),
        "confidence": [""] * len(rows) if confidence is None else map("{:.4f}".format, confidence),
    }
    if windows:
        starts = (np.zeros(len(data)) if data.starts is None else data.starts) / (model.recipe.input.rate or 1)
        columns["start"] = map("{:.10g}".format, starts)
    if model.familiarity:
        columns["unfamiliar"] = np.where(unfamiliar, "true", "false").tolist()
    _note_unfamiliar(unfamiliar)
    return [list(columns), *zip(*columns.values(), strict=True)]


def _note_unfamiliar(unfamiliar: np.ndarray) -> None:
    if count := int(unfamiliar.sum()):
        note(f"{count} of {len(unfamiliar)} samples are unfamiliar: they are unlike the training data")


def explain(run: Path, paths: list[Path], path: Path, device: str, overwrite: bool, **options: Any) -> None:
    from plastica.analysis.evidence import evidence
    from plastica.report.thumbnails import with_evidence

    check_outside(path, paths)
    with output.progress():
        model = folder.read(run).to(devices.checked(device))
        data = reading.read_samples(model, paths, **options)
        files = [path / _picture_name(data, row) for row in range(len(data))]
        for file in files:
            check_replaceable(file, overwrite)
        for rows, maps, _ in evidence(model, data):
            for file, sample, found in zip(files[rows], data.samples[rows], maps, strict=True):
                with guarded(file, overwrite) as new:
                    with_evidence(sample, found).save(new, "PNG", compress_level=1)


def _picture_name(data: Dataset, row: int) -> str:
    """Return a sample's name, in full so that no two collide, as a path that stays inside the output folder."""
    parts = ["_" if part == ".." else part.replace(":", "_") for part in re.split(r"[/\\]+", data.name(row)) if part]
    return "/".join(parts) + ("" if data.starts is None else f".{data.starts[row]}") + ".png"


def embed(run: Path, paths: list[Path], path: Path, device: str, overwrite: bool, **options: Any) -> None:
    check_file(path, [".npy"], paths, overwrite)
    with output.progress():
        model = export.read(run).to(devices.checked(device))
        data = reading.read_samples(model, paths, **options)
        check_outside(path, paths, data.name(0))
        header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (len(data.firsts), model.width)}
        with guarded(path, overwrite) as new, new.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            if data.recordings is not None:
                file.write(by_recording(data, model.features(data).numpy(force=True))[1].data)
                return
            for _, features in model.feature_batches(data):
                file.write(dense(features).contiguous().numpy(force=True).data)


def export_run(run: Path, path: Path, test: Sources | None, overwrite: bool, as_json: bool) -> None:
    if path.name == folder.WEIGHTS and (path.parent / folder.MANIFEST).exists():
        raise InputError(f"{path}: it holds a run's own weights; give the export another name")
    check_file(path, export.SUFFIXES, [], overwrite)
    with output.command(as_json) as facts:
        model = folder.read(run)
        data = reading.read_labelled(model, test) if test else None
        with guarded(path, overwrite) as new:
            export.write(model, new)
            checked = export.compare(model, export.read(new), data)
        if not test:
            note("the file was checked on noise; --test DATA gives its accuracy")
        facts |= {"file": str(path), "bytes": path.stat().st_size} | export.contents(model) | checked
