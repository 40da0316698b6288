"""Progress and notes, for whoever listens."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Tracker(Protocol):
    def __call__[Item](self, items: Iterable[Item], description: str, total: int | None) -> Iterable[Item]: ...


_notes: ContextVar[list[str]] = ContextVar("notes")
_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


def track[Item](items: Iterable[Item], description: str, total: int | None) -> Iterable[Item]:
    """Return `items`, through the current tracker if there is one."""
    tracker = _tracker.get()
    return items if tracker is None else tracker(items, description, total)


def note(message: str) -> None:
    """Tell the user something worth knowing."""
    _notes.get([]).append(message)
    logging.getLogger("plastica").warning(message)


@contextmanager
def tracking(tracker: Tracker | None) -> Iterator[None]:
    """Inside this block, progress goes to `tracker`."""
    with _tracker.set(tracker):
        yield


@contextmanager
def recorded_notes() -> Iterator[list[str]]:
    """Yield a list that collects the notes of this block."""
    with _notes.set(notes := list[str]()):
        yield notes


@contextmanager
def busy(description: str) -> Iterator[None]:
    """Show work of unknown length, and hide the progress of its parts."""
    for _ in track([None], description, None):
        with tracking(None):
            yield
