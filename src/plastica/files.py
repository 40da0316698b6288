"""Output that appears whole or not at all, and never takes the place of someone's work."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from plastica.errors import InputError

MARKS, MARK_NANOSECONDS = 100_000, 100
"""A file's time of change is moved by under 10 ms to match its digest. Windows keeps times to 100 ns."""


def digest(file: Path) -> str:
    """Return 16 hexadecimal digits that change with the file's content."""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]


def flush(file: Path) -> None:
    """Wait until a file is on the disk."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file, which becomes `target` only if the block succeeds."""
    target = target.resolve()
    # Not tempfile's folders: on Windows, what is moved out of one stays readable by its owner alone.
    (stage := target.with_name(f".plastica-{secrets.token_hex(6)}")).mkdir(parents=True)
    try:
        yield (new := stage / target.name)
        flush(new)
        new.replace(target)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def check_replaceable(target: Path, overwrite: bool) -> None:
    """Refuse an existing file, unless `guarded` wrote it and it has not changed since, or `overwrite` is given."""
    if target.exists() and not target.is_file():
        raise InputError(f"{target}: it is not a file; give the output another name")
    if not overwrite and target.exists() and target.stat().st_mtime_ns // MARK_NANOSECONDS % MARKS != _mark(target):
        raise InputError(
            f"{target}: it exists, and is not plastica's own unchanged output; give another name, or --overwrite"
        )


@contextmanager
def guarded(target: Path, overwrite: bool) -> Iterator[Path]:
    """Like `staged`, for a file that the user named. It replaces only what `check_replaceable` allows.

    The file is marked as ours in the last digits of its time of change, so nothing is stored beside it. Where a file
    system or a copy loses those digits, replacing it takes `overwrite`.
    """
    with staged(target) as new:
        yield new
        check_replaceable(target, overwrite)
        flush(new)
        status, period = new.stat(), MARKS * MARK_NANOSECONDS
        with suppress(OSError):
            os.utime(
                new, ns=(status.st_atime_ns, status.st_mtime_ns // period * period + _mark(new) * MARK_NANOSECONDS)
            )


def _mark(file: Path) -> int:
    return 1 + int(digest(file), 16) % (MARKS - 1)


def read_text(path: Path, max_bytes: int) -> str:
    """Return a file's text, in UTF-8 or UTF-16, with plain line ends. Bytes of any other encoding become U+FFFD."""
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: it is past the limit of {max_bytes // 2**20} MiB; check that it is the right file")
    content = path.read_bytes()
    if "\0" in (text := content.decode(json.detect_encoding(content), "replace")):
        raise InputError(f"{path}: it is not text; save it as UTF-8")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
