"""report.html: one file that opens offline. Everything that a user wrote goes through the template's escaping."""

import math
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from plastica.data import Dataset
from plastica.data.job import Job
from plastica.report import units
from plastica.report.comparison import Comparison, affordable
from plastica.report.filters import filters_of, sheet
from plastica.report.findings import Findings
from plastica.report.thumbnails import COLOURS, address, mosaic, thumbnail
from plastica.training.model import Model
from plastica.training.scoring import Answers

MOST_MISTAKES, MOST_CLASSES, MOST_SKIPPED = 24, 20, 50
ACTIVITY_SAMPLES = 200


def write(path: Path, model: Model, job: Job, answers: Answers | None, found: Findings, notes: list[str]) -> None:
    comparison, wanted = found.comparison, found.wanted
    largest = max([job.labelled(path), *filter(None, [job.unlabelled])], key=len)
    count = min(ACTIVITY_SAMPLES, affordable(model, 0) // 2)
    samples = largest.samples[np.sort(np.random.default_rng(model.seed).permutation(len(largest))[:count])]
    classifies, layers = model.task == "classification", list(filters_of(model.network))
    measure = "r2" if model.task == "regression" else "balanced_accuracy"
    content = {
        "model": model,
        "job": job,
        "notes": notes,
        "skipped": list(job.skipped)[:MOST_SKIPPED],
        "answers": answers,
        "scores": answers.scores() if answers else None,
        "measure": measure,
        "comparison": comparison,
        "curves": _curves(comparison, measure),
        "confusion": _confusion(model, answers) if answers and classifies else None,
        "scatter": _scatter(answers) if answers and model.task == "regression" else None,
        "mistakes": _mistakes(model, answers) if answers else [],
        "filters": [(len(filters), address(sheet(filters))) for filters in layers[:4]],
        "patches": [
            (
                unit,
                address(thumbnail(layers[0][unit], signed=True)),
                address(mosaic([thumbnail(patch, signed=True) for patch in won], units.PATCHES_SHOWN)),
            )
            for unit, won in units.won_patches(model, samples).items()
        ],
        "activity": units.activity(model, samples),
        "map": _map(model, found.mapped, found.places) if len(found.places) else [],
        "wanted": [_card(wanted[0], row, _guess(model, wanted[1][row])) for row in range(len(wanted[0]))]
        if wanted
        else [],
        "colours": COLOURS,
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f} %"
    path.write_text(environment.get_template("report.html.jinja").render(content), encoding="utf-8", errors="replace")


def _card(data: Dataset, row: int, *lines: str) -> dict[str, Any]:
    return {"picture": address(thumbnail(data.samples[row])), "name": data.name(row), "lines": lines}


def _guess(model: Model, output: np.ndarray) -> str:
    if model.task == "classification":
        return f"{model.classes[output.argmax()]} ({output.max():.0%})"
    return _truth(model, output > 0.5 if model.task == "multi-label" else output)


def _truth(model: Model, truth: np.ndarray) -> str:
    if model.task == "regression":
        return ", ".join(f"{number:.4g}" for number in truth)
    return ", ".join(map(str, np.atleast_1d(model.classes[truth]))) or "none"


def _mistakes(model: Model, answers: Answers) -> list[dict[str, Any]]:
    """The surest first."""
    truth, outputs = answers.truth, answers.outputs
    if model.task == "classification":
        excess = outputs.max(1) - outputs[np.arange(len(truth)), truth]
    else:
        excess = abs(outputs - truth).max(1) - 0.5 * (model.task == "multi-label")
    worst = [row for row in np.argsort(-excess, kind="stable")[:MOST_MISTAKES].tolist() if excess[row] > 0]
    return [
        _card(answers.data, row, f"is {_truth(model, truth[row])}", f"taken for {_guess(model, outputs[row])}")
        for row in worst
    ]


def _confusion(model: Model, answers: Answers) -> dict[str, Any]:
    """With many classes, those with the most mistakes."""
    truth, guesses, classes = answers.truth, answers.outputs.argmax(1), len(model.classes)
    trouble = np.bincount(np.concatenate([truth[truth != guesses], guesses[truth != guesses]]), minlength=classes)
    shown = np.sort(np.argsort(-trouble, kind="stable")[:MOST_CLASSES])
    rows = [(model.classes[place], np.bincount(guesses[truth == place], minlength=classes)) for place in shown]
    return {
        "classes": model.classes[shown],
        "rows": [(name, counts[shown].tolist(), int(counts.sum())) for name, counts in rows],
    }


def _unit_square(points: np.ndarray, axis: int | None) -> np.ndarray:
    return ((points - points.min(axis)) / np.maximum(np.ptp(points, axis), 1e-30)).round(3)


def _scatter(answers: Answers) -> dict[str, Any]:
    points = np.stack([answers.truth[:, 0], answers.outputs[:, 0]], 1)[:: math.ceil(len(answers.truth) / 1000)]
    return {"points": _unit_square(points, None).tolist(), "low": points.min(), "high": points.max()}


def _curves(comparison: Comparison, measure: str) -> list[tuple[str, list[tuple[float, int, float]]]]:
    """For each method: how far along the axis, the number of labels and the score."""
    return [
        (
            name,
            [
                (place / (len(curve) - 1), count, max(0, scores.get(measure, 0)))
                for place, (count, scores) in enumerate(curve)
            ],
        )
        for name, curve in comparison.curves.items()
        if len(curve) > 1
    ]


def _map(model: Model, data: Dataset, places: np.ndarray) -> list[tuple[float, float, int, str]]:
    """Each sample's place, its class if it has one, and its name."""
    truth = model.encode(data)
    return [
        (across, down, int(truth[row]) if truth.ndim == 1 else 0, f"{data.name(row)}: {_truth(model, truth[row])}")
        for row, (across, down) in enumerate(_unit_square(places, 0).tolist())
    ]
