"""report.html: one file that opens offline. Everything that a user wrote goes through the template's escaping."""

import math
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from plastica.analysis import units
from plastica.analysis.comparison import Comparison
from plastica.analysis.findings import Findings
from plastica.data import Dataset
from plastica.data.job import Job
from plastica.evaluation.predictions import Predictions
from plastica.model import Model
from plastica.report.filters import filters_of, sheet
from plastica.report.thumbnails import COLOURS, data_url, mosaic, thumbnail, with_evidence

CARD_SIDE = 192
MAX_MISTAKES, MAX_CLASSES, MAX_SKIPPED = 24, 20, 50


def write(path: Path, model: Model, job: Job, findings: Findings, notes: list[str]) -> None:
    comparison, suggested, predictions = findings.comparison, findings.suggested, findings.predictions
    classifies, layers = model.task.name == "classification", list(filters_of(model.network))
    measure = "r2" if model.task.name == "regression" else "balanced_accuracy"
    content = {
        "model": model,
        "job": job,
        "notes": notes,
        "skipped": list(job.skipped)[:MAX_SKIPPED],
        "predictions": predictions,
        "scores": predictions.scores if predictions else None,
        "measure": measure,
        "comparison": comparison,
        "curves": _curves(comparison, measure),
        "confusion": _confusion(model, predictions) if predictions and classifies else None,
        "scatter": _scatter(predictions) if predictions and model.task.name == "regression" else None,
        "mistakes": _mistakes(model, predictions) if predictions else [],
        "filters": [(len(filters), data_url(sheet(filters))) for filters in layers[:4]],
        "patches": [
            (
                unit,
                data_url(thumbnail(layers[0][unit], signed=True)),
                data_url(mosaic([thumbnail(patch, signed=True) for patch in won], units.PATCHES_SHOWN)),
            )
            for unit, won in findings.won_patches.items()
        ],
        "activity": findings.activity,
        "map": _map(model, findings.mapped, findings.coordinates) if len(findings.coordinates) else [],
        "suggested": [_card(suggested[0], row, _guess(model, suggested[1][row])) for row in range(len(suggested[0]))]
        if suggested
        else [],
        "evidence": [
            _card(findings.explained, row, _guess(model, outputs), evidence=found)
            for row, (found, outputs) in enumerate(findings.evidence)
        ],
        "colours": COLOURS,
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["percent"] = lambda share: f"{100 * share:.1f} %"
    path.write_text(environment.get_template("report.html.jinja").render(content), encoding="utf-8", errors="replace")


def _card(data: Dataset, row: int, *lines: str, evidence: np.ndarray | None = None) -> dict[str, Any]:
    picture = thumbnail(data.samples[row]) if evidence is None else with_evidence(data.samples[row], evidence)
    return {"picture": data_url(picture, CARD_SIDE), "name": data.name(row), "lines": lines}


def _guess(model: Model, output: np.ndarray) -> str:
    confidence = model.task.confidence(output)
    return _truth(model, model.task.decode(output)) + ("" if confidence is None else f" ({confidence:.0%})")


def _truth(model: Model, target: np.ndarray) -> str:
    return model.task.text(target) or "none"


def _mistakes(model: Model, predictions: Predictions) -> list[dict[str, Any]]:
    """Return cards of the worst mistakes."""
    truth, outputs = predictions.targets, predictions.outputs
    excess = model.task.errors(truth, outputs)
    worst = [row for row in np.argsort(-excess, kind="stable")[:MAX_MISTAKES].tolist() if excess[row] > 0]
    return [
        _card(predictions.data, row, f"is {_truth(model, truth[row])}", f"taken for {_guess(model, outputs[row])}")
        for row in worst
    ]


def _confusion(model: Model, predictions: Predictions) -> dict[str, Any]:
    """Return the confusion matrix; of many classes, for those with the most mistakes."""
    truth, guesses, classes = predictions.targets, predictions.outputs.argmax(1), len(model.classes)
    trouble = np.bincount(np.concatenate([truth[truth != guesses], guesses[truth != guesses]]), minlength=classes)
    shown = np.sort(np.argsort(-trouble, kind="stable")[:MAX_CLASSES])
    rows = [(model.classes[place], np.bincount(guesses[truth == place], minlength=classes)) for place in shown]
    return {
        "classes": model.classes[shown],
        "rows": [(name, counts[shown].tolist(), int(counts.sum())) for name, counts in rows],
    }


def _unit_square(points: np.ndarray, axis: int | None) -> np.ndarray:
    return ((points - points.min(axis)) / np.maximum(np.ptp(points, axis), 1e-30)).round(3)


def _scatter(predictions: Predictions) -> dict[str, Any]:
    points = np.stack([predictions.targets[:, 0], predictions.outputs[:, 0]], 1)[
        :: math.ceil(len(predictions.targets) / 1000)
    ]
    return {"points": _unit_square(points, None).tolist(), "low": points.min(), "high": points.max()}


def _curves(comparison: Comparison, measure: str) -> list[tuple[str, list[tuple[float, int, float]]]]:
    """Return each method's points: how far along the axis, the number of labels and the score."""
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
    """Return each sample's coordinates, its class if it has one, and its name."""
    truth = model.targets(data)
    return [
        (across, down, int(truth[row]) if truth.ndim == 1 else 0, f"{data.name(row)}: {_truth(model, truth[row])}")
        for row, (across, down) in enumerate(_unit_square(places, 0).tolist())
    ]
