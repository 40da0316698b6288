"""What a reader gets and gives for one sample."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

MAX_VALUES = 2**28


@dataclass
class Sample:
    """An opened file: what its header says, and how to load its values."""

    size: tuple[int, ...]
    """(length,), (height, width) or (depth, height, width)."""
    load: Callable[[], np.ndarray]
    """Returns (channels, *size). A reader may resize to the target's size itself."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about how it was read. `load` may add to them."""
    spacing: Sequence[float] = (1.0,)
    measured: bool = False
    """Whether the values are measurements, which are never divided by their type's range."""
    rate: float | None = None
    """In hertz."""
    form: str = "text"
    """How a signal was stored, for `inspect`."""
    headings: Sequence[str] = ()
    """The name of each row that `load` returns. Unnamed ones have "" and are matched by position."""
    extras: Sequence[int] = ()
    """The rows that look like a clock, a counter, an id or a label, and not like a channel."""


class Part(str):
    """The name of a sample that is not one whole file, with where its values are."""

    path: str
    """The file that decides its format."""
    archive: tuple[str, int, int] | None = None
    """The archive that holds it, its offset and its bytes."""
    content: Any = None
    """What its reader needs to find it, such as a position's number or a series' files."""
    group: str = ""

    @classmethod
    def of(cls, name: str, file: str, **fields: Any) -> Part:
        """Return a part called `name`, which lies in `file`."""
        vars(part := cls(name)).update({"path": file} | getattr(file, "__dict__", {}) | fields)
        return part


def source(file: str) -> Any:
    """Return the path of a file, or a stream of its bytes if it lies in an archive."""
    if not (isinstance(file, Part) and file.archive):
        return getattr(file, "path", file)
    with Path(file.archive[0]).open("rb") as archive:
        archive.seek(file.archive[1])
        return io.BytesIO(archive.read(file.archive[2]))


def bytes_in(file: str) -> int:
    """Return a file's size, or 0 if it is missing."""
    if isinstance(file, Part) and file.archive:
        return file.archive[2]
    return path.stat().st_size if (path := Path(source(file))).is_file() else 0


def check_size(shape: Sequence[int]) -> None:
    """Refuse a header that claims too many values."""
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(f"its header claims {tuple(shape)}, past the limit of {MAX_VALUES:,} values")


def cause(error: Exception) -> str:
    """Return why a file could not be read, without its name."""
    return getattr(error, "strerror", None) or getattr(error, "error_string", None) or str(error) or repr(error)
