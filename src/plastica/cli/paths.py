"""Checks that an output would not replace or pollute the data."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from plastica.data.readers import reader_for
from plastica.errors import InputError
from plastica.files import check_replaceable


def check_file(path: Path, suffixes: Sequence[str], inputs: Iterable[Path], overwrite: bool) -> None:
    """Refuse an output file with another suffix, one that is an input, and one that holds someone's work."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the output is a {' or '.join(suffixes)} file; end its name so")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path}: it is the data itself; give the output another name")
    check_replaceable(path, overwrite)


def check_outside(path: Path, inputs: Iterable[Path], sample: str | None = None) -> None:
    """Refuse an output inside the data. Given a `sample`'s name, a file of another kind may lie there."""
    kinds = {(reader := reader_for(name)) and reader.kind for name in (path.name, sample or path.name)}
    if len(kinds) == 1 and any(path.resolve().is_relative_to(source.resolve()) for source in inputs):
        raise InputError(f"{path}: it lies inside the data, where it would be read as samples; put it elsewhere")
