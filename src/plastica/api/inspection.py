"""What `plastica inspect` finds in the data."""

import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plastica.api.fitting import Options, new_model
from plastica.api.reading import Start
from plastica.data.job import Job
from plastica.data.sources import Sources
from plastica.data.storage import MAX_BYTES_IN_MEMORY
from plastica.errors import InputError
from plastica.model import Model
from plastica.progress import note
from plastica.recipes.schema import Recipe
from plastica.report.contact_sheet import contact_sheet
from plastica.training import costs


def inspect(sources: Sources, start: Start, sheet: Path) -> dict[str, Any]:
    """Return the facts about the data and about what a fit will need, and draw a contact sheet."""
    started = time.perf_counter()
    origin, job = start.read(replace(sources, skip_bad=True))
    reading, facts = time.perf_counter() - started, _survey(job)
    contact_sheet(job, sheet)
    try:
        facts |= _needs(origin, job, reading)
    except InputError as error:
        note(f"fit would stop: {error}")
    return facts


def _needs(origin: Recipe | Model, job: Job, reading: float) -> dict[str, Any]:
    """Estimate a fit's time and memory. Data with no labels yet is costed as if it had them all."""
    parts = list(job.parts().values())
    data = job.training or replace(parts[0], labels=np.arange(len(parts[0])) % 2)
    job = job if job.training else replace(job, training=data, unlabelled=None)
    model, counts = new_model(origin, job, Options()), (len(data), len(job.unlabelled or ()))
    for part in parts:
        _ = part.peak
    costs.check_memory(model, *counts)
    if job.test:
        model.targets(job.test)
    held = sum(min(part.samples.size * part.samples.dtype.itemsize, MAX_BYTES_IN_MEMORY) for part in parts)
    memory = costs.LIBRARIES + held + costs.memory(model, *counts)
    return {
        "fit_seconds": round(reading + costs.seconds(model, data, *counts)),
        "fit_memory_gb": round(memory / 1e9, 1),
    }


def _survey(job: Job) -> dict[str, Any]:
    parts = {role: part.subset(part.firsts) for role, part in job.parts().items()}
    first = next(iter(parts.values()))
    facts: dict[str, Any] = {"samples": sum(map(len, parts.values())), "shape": list(first.shape)}
    facts |= {role: len(part) for role, part in parts.items()}
    for name, part in ("classes", parts.get("labelled")), ("test_classes", parts.get("test")):
        facts |= {name: counts} if part and (counts := _counts(part.required_labels())) else {}
    if job.training and job.training.groups is not None:
        facts["groups"] = len(np.unique(job.training.groups))
    originals = job.originals or {"depths": Counter({f"{first.shape[0]} × {first.samples.dtype}": facts["samples"]})}
    facts |= {name: dict(counter.most_common()) for name, counter in originals.items()}
    return facts | {"unreadable": job.skipped} | _duplicates(job)


def _counts(labels: np.ndarray) -> dict[str, int]:
    if labels.ndim > 1:
        return {str(place): int(count) for place, count in enumerate(labels.sum(0))} if labels.dtype == bool else {}
    return {str(name): int(count) for name, count in zip(*np.unique(labels, return_counts=True), strict=True)}


def _duplicates(job: Job) -> dict[str, list[list[str]]]:
    """Return the names in each set of samples with the same values."""
    parts = job.parts()
    digests, counts = np.unique(
        np.concatenate([part.identities[part.firsts] for part in parts.values()]), return_counts=True
    )
    sets: dict[int, list[tuple[bool, str, str | None]]] = {}
    for role, part in parts.items():
        for row in part.firsts[np.isin((identities := part.identities)[part.firsts], digests[counts > 1])].tolist():
            name = (
                f"{Path(part.source).name}/{part.name(row)}"
                if role == "test" and part.splits is None
                else part.name(row)
            )
            sets.setdefault(identities[row], []).append(
                (role == "test", name, None if part.labels is None else str(part.labels[row]))
            )
    found: dict[str, list[list[str]]] = {"duplicates": [], "duplicates_in_test": [], "duplicates_with_two_labels": []}
    for members in sets.values():
        tested, names, labels = zip(*members, strict=True)
        found["duplicates_in_test" if len(set(tested)) > 1 else "duplicates"].append(list(names))
        found["duplicates_with_two_labels"] += [list(names)] * (len(set(labels) - {None}) > 1)
    return found
