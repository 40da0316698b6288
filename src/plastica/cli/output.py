"""What the commands print: progress and notes on standard error, results on standard output."""

import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from plastica.progress import tracking

SECONDS_BETWEEN_LOG_LINES = 30
MAX_LISTED = 12


class _Notes(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        self.console.out(f"note: {record.getMessage()}", highlight=False)


@contextmanager
def command(as_json: bool) -> Iterator[dict[str, Any]]:
    """Show progress, and yield a dictionary whose facts are printed at the end, with the time that it all took."""
    started, facts = time.perf_counter(), dict[str, Any]()
    with progress():
        yield facts
    if facts:
        _print(facts | {"seconds": round(time.perf_counter() - started, 1)}, as_json)


@contextmanager
def progress() -> Iterator[None]:
    """Show bars on a terminal, or in a log the time left now and then. Only a `torchrun` job's main process does."""
    launched = "MASTER_ADDR" in os.environ and os.environ.get("RANK", "0") != "0"
    console = Console(stderr=True, quiet=launched)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    bars = Progress(
        *columns, console=console, refresh_per_second=4, redirect_stdout=False, disable=not console.is_terminal
    )

    def tracker[Item](items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
        task = bars.add_task(description, total=total)
        started = logged = time.monotonic()
        try:
            for done, item in enumerate(items, 1):
                yield item
                bars.advance(task)
                if total and not console.is_terminal and time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
                    logged = time.monotonic()
                    left = timedelta(seconds=round((logged - started) * (total - done) / done))
                    console.print(f"{description}: {done / total:.0%}, {left} left")
        finally:
            if total is None:
                bars.update(task, total=1, completed=1)

    logging.getLogger("plastica").addHandler(notes := _Notes(console))
    if console.is_terminal:
        bars.start()
    try:
        with tracking(tracker):
            yield
    finally:
        logging.getLogger("plastica").removeHandler(notes)
        if console.is_terminal:
            bars.stop()


def _print(facts: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts))
        return
    names = {name: name.replace("cv_", "validated_").replace("_", " ") for name in facts}
    width = max(map(len, names.values())) + 2
    for name, value in facts.items():
        lines = _lines(name.removeprefix("cv_"), value)
        print(f"{names[name]:{width}}" + ("\n" + " " * width).join(lines or ["none"]))


def _lines(name: str, value: Any) -> list[str]:
    if name == "interval":
        return [f"{value[0]:.1%} to {value[1]:.1%} (95 %, of the balanced accuracy)"]
    if name == "shape":
        return [" × ".join(map(str, value)) + ", channels first"]
    if isinstance(value, dict | list):
        items = (
            (f"{key}: {_lines(name, item)[0]}" for key, item in value.items())
            if isinstance(value, dict)
            else (" = ".join(item) if isinstance(item, list) else _lines(name, item)[0] for item in value)
        )
        most = len(value) if name in ("unreadable", "classes", "accuracies") else MAX_LISTED
        return [*islice(items, most), *[f"and {len(value) - most} more; --json lists them all"] * (len(value) > most)]
    if name.endswith(("accuracy", "agreement", "accuracies")):
        return [f"{value:.2%}"]
    return [f"{value:.4g}" if isinstance(value, float) and "seconds" not in name else str(value)]
