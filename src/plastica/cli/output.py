"""What the commands print: progress on standard error, results on standard output."""

import csv
import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from plastica.progress import Item, tracking

SECONDS_BETWEEN_LOG_LINES = 30
FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?!\d*\.?\d*(?:[eE][+-]?\d+)?$))")


@contextmanager
def progress() -> Iterator[None]:
    """Bars on a terminal. In a log, a line with the time left now and then."""
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    bars = Progress(
        *columns, console=console, refresh_per_second=4, redirect_stdout=False, disable=not console.is_terminal
    )

    def tracker(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
        task = bars.add_task(description, total=total)
        started = logged = time.monotonic()
        try:
            for done, item in enumerate(items, 1):
                bars.advance(task)
                if total and not console.is_terminal and time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
                    logged = time.monotonic()
                    left = timedelta(seconds=round((logged - started) * (total - done) / done))
                    console.print(f"{description}: {done / total:.0%}, {left} left")
                yield item
        finally:
            if total is None:
                bars.update(task, total=1, completed=1)

    if console.is_terminal:
        bars.start()
    try:
        with tracking(tracker):
            yield
    finally:
        if console.is_terminal:
            bars.stop()


def result(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        if name.endswith("accuracy"):
            value = f"{value:.2%} (error {1 - value:.2%})"
        elif name == "agreement":
            value = f"{value:.2%}"
        elif isinstance(value, list):
            value = ", ".join(f"{item:.2%}" if isinstance(item, float) else str(item) for item in value) or "none"
        print(f"{name.replace('_', ' '):20}{value}")


def write_predictions(file: TextIO, rows: Iterable[tuple[str, str, float]]) -> None:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["sample", "label", "confidence"])
    for *texts, confidence in rows:
        writer.writerow([*["'" + text if FORMULA.match(text) else text for text in texts], f"{confidence:.4f}"])
