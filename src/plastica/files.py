"""Output that appears whole or not at all."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plastica.errors import InputError


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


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


def read_text(path: Path, most_bytes: int) -> str:
    """Return a file's text, in UTF-8 or UTF-16, with plain line ends. Bytes of any other encoding become U+FFFD."""
    if path.stat().st_size > most_bytes:
        raise InputError(f"{path}: it is past the limit of {most_bytes // 2**20} MiB; check that it is the right file")
    content = path.read_bytes()
    if "\0" in (text := content.decode(json.detect_encoding(content), "replace")):
        raise InputError(f"{path}: it is not text; save it as UTF-8")
    return re.sub(r"\r+\n|\r", "\n", text)
