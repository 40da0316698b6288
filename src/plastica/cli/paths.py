"""Checks that an output would not replace or pollute the data."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from plastica.errors import InputError


def check_output(path: Path, suffixes: Sequence[str] | None, inputs: Iterable[Path]) -> None:
    """Without `suffixes` it is a folder. A table may be written into a data folder, since it is never read as a
    sample."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output is a {' or '.join(suffixes)} file; end its name so")
    for source in inputs:
        if path.resolve() == source.resolve():
            raise InputError(f"{path}: it is the data itself; give the output another name")
        if path.resolve().is_relative_to(source.resolve()) and (not suffixes or ".png" in suffixes):
            raise InputError(f"{path}: it lies inside the data, where it would be read as samples; put it elsewhere")
