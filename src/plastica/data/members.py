"""A file of its own, or one inside a tar archive."""

import io
from pathlib import Path
from typing import BinaryIO


class Member(str):
    """Named ARCHIVE/NAME, as if the archive were a folder."""

    __slots__ = "archive", "offset", "size"
    archive: str
    offset: int
    size: int

    @classmethod
    def of(cls, archive: str, name: str, offset: int, size: int) -> Member:
        member = cls(f"{archive}/{name}")
        member.archive, member.offset, member.size = archive, offset, size
        return member


def binary(file: str) -> BinaryIO:
    if not isinstance(file, Member):
        return open(file, "rb")  # noqa: PTH123 (making a Path adds a tenth to the time for a small picture)
    with Path(file.archive).open("rb") as archive:
        archive.seek(file.offset)
        return io.BytesIO(archive.read(file.size))


def bytes_in(file: str) -> int:
    return file.size if isinstance(file, Member) else Path(file).stat().st_size if Path(file).is_file() else 0
