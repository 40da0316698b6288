"""A picture of some samples of each class."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from plastica.data import Dataset
from plastica.data.job import Job
from plastica.report.thumbnails import thumbnail

MAX_ROWS, TILE, WIDTH, HEADING = 24, 96, 1200, 18


def contact_sheet(job: Job, path: Path) -> None:
    """Draw a row of samples for each class, and for the unlabelled and the test data, as a network will see them."""
    rows: list[tuple[str, Dataset, np.ndarray]] = []
    for role, part in job.parts().items():
        labels = (
            part.labels
            if role == "labelled" and part.labels is not None and part.labels.ndim == 1
            else np.full(len(part), role)
        )
        rows += [(str(name), part, np.flatnonzero(labels == name)) for name in np.unique(labels)[:MAX_ROWS]]
    sheet = Image.new("RGB", (WIDTH, len(rows) * (TILE + HEADING + 6)), "white")
    for place, (title, part, places) in enumerate(rows):
        left, top = 4, place * (TILE + HEADING + 6)
        ImageDraw.Draw(sheet).text(
            (left, top + 2), f"{title.encode(errors='replace').decode():.100} ({len(places)})", "black", font_size=13
        )
        for row in np.random.default_rng(0).permutation(places)[: WIDTH // 24].tolist():
            tile = thumbnail(part.samples[row])
            tile = tile.resize((min(WIDTH - 8, max(1, TILE * tile.width // tile.height)), TILE))
            if left + tile.width > WIDTH:
                break
            sheet.paste(tile, (left, top + HEADING))
            left += tile.width + 3
    sheet.save(path, "PNG")
