"""What `plastica inspect` finds in the data."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from plastica.data import Dataset
from plastica.data.job import Job
from plastica.files import staged
from plastica.report.thumbnails import thumbnail

MOST_ROWS, TILE, WIDTH, HEADING = 24, 96, 1200, 18


def survey(job: Job) -> dict[str, Any]:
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
    """Sets of samples with the same values, by name."""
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


def contact_sheet(job: Job, path: Path) -> None:
    """A row of samples for each class, and for the unlabelled and the test data, as a network will see them."""
    rows: list[tuple[str, Dataset, np.ndarray]] = []
    for role, part in job.parts().items():
        labels = (
            part.labels
            if role == "labelled" and part.labels is not None and part.labels.ndim == 1
            else np.full(len(part), role)
        )
        rows += [(str(name), part, np.flatnonzero(labels == name)) for name in np.unique(labels)[:MOST_ROWS]]
    sheet = Image.new("RGB", (WIDTH, len(rows) * (TILE + HEADING + 6)), "white")
    for place, (title, part, own) in enumerate(rows):
        left, top = 4, place * (TILE + HEADING + 6)
        ImageDraw.Draw(sheet).text(
            (left, top + 2), f"{title.encode(errors='replace').decode():.100} ({len(own)})", "black", font_size=13
        )
        for row in np.random.default_rng(0).permutation(own)[: WIDTH // 24].tolist():
            tile = thumbnail(part.samples[row])
            tile = tile.resize((min(WIDTH - 8, max(1, TILE * tile.width // tile.height)), TILE))
            if left + tile.width > WIDTH:
                break
            sheet.paste(tile, (left, top + HEADING))
            left += tile.width + 3
    with staged(path) as new:
        sheet.save(new, "PNG")
