"""Output that appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def flush(file: Path) -> None:
    """Wait until it is on the disk."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a path at which to make a file, which becomes `target` only if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as stage:
        yield (new := Path(stage) / target.name)
        flush(new)
        new.replace(target)
