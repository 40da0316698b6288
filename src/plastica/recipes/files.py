"""The built-in recipes' TOML files. Listing them does not load torch."""

import os
from pathlib import Path

from plastica.errors import InputError
from plastica.files import read_text

FOLDER = Path(__file__).parent
DEFAULT = "default"
MAX_BYTES = 2**20


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def text(recipe: str | os.PathLike[str]) -> str:
    """Return the TOML of a built-in recipe or of a file."""
    if recipe in names():
        return (FOLDER / f"{recipe}.toml").read_text(encoding="utf-8")
    if not (path := Path(recipe)).is_file():
        raise InputError(f"{recipe}: there is no such recipe or file; give a TOML file or one of {', '.join(names())}")
    return read_text(path, MAX_BYTES).replace("\r\n", "\n").replace("\r", "\n")
