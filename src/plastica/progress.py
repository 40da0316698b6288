"""How the work tells of its progress, and of things worth knowing, without knowing who listens."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Tracker(Protocol):
    def __call__[Item](self, items: Iterable[Item], description: str, total: int | None) -> Iterable[Item]: ...


_tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


def track[Item](items: Iterable[Item], description: str, total: int | None) -> Iterable[Item]:
    """`items`, through the current tracker if there is one."""
    tracker = _tracker.get()
    return items if tracker is None else tracker(items, description, total)


def note(message: str) -> None:
    logging.getLogger("plastica").warning(message)


@contextmanager
def tracking(tracker: Tracker | None) -> Iterator[None]:
    token = _tracker.set(tracker)
    try:
        yield
    finally:
        _tracker.reset(token)


@contextmanager
def busy(description: str) -> Iterator[None]:
    """Work of unknown length, whose parts do not tell of their own progress."""
    for _ in track([None], description, None):
        with tracking(None):
            yield
