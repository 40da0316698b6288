"""Output that appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(target: Path, replace_folder: bool = False) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder, which becomes `target` only if the block succeeds.

    A folder at `target` must be empty, unless `replace_folder`.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    stage = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    new, old = stage / target.name, stage / f"{target.name}.old"
    try:
        yield new
        for path in [new] if new.is_file() else new.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        if new.is_dir() and target.is_dir():
            target.rename(old) if replace_folder else target.rmdir()
        new.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(stage)
