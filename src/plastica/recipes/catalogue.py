"""Finds a recipe by name or path, applies `--set` changes, and checks it."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from plastica.errors import InputError
from plastica.files import read_text
from plastica.progress import note
from plastica.recipes import schema
from plastica.recipes.schema import Recipe

FOLDER = Path(__file__).parent
DEFAULT = "default"
MOST_BYTES = 2**20
SHARED = (
    "input.size",
    "input.longest_side",
    "input.normalise",
    "input.crop",
    "input.mirror",
    "readout.type",
    "members",
    "self_sizing",
)
"""What the members of an ensemble have in common."""


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def text(recipe: str | os.PathLike[str]) -> str:
    """The TOML of a built-in recipe or of a file."""
    if recipe in names():
        return (FOLDER / f"{recipe}.toml").read_text(encoding="utf-8")
    if not (path := Path(recipe)).is_file():
        raise InputError(f"{recipe}: there is no such recipe or file; give a TOML file or one of {', '.join(names())}")
    return read_text(path, MOST_BYTES).replace("\r\n", "\n").replace("\r", "\n")


def load(recipe: str | os.PathLike[str], changes: Iterable[str] = (), kind: str = "pictures") -> Recipe:
    """`changes` are KEY=VALUE, such as `learning.steps=100` or `layers.0.units=64`. A recipe may name another to take
    its place for that `kind` of data; the changes are then to that one."""
    changes = list(changes)
    try:
        table = tomllib.loads(text(recipe))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{recipe}: it is not valid TOML ({error}); mend that line, with plain quotation marks and decimal points"
        ) from error
    choice = [change for change in changes if change.strip().startswith("instead")]
    if "instead" in table and (other := revise(table, choice, str(recipe)).instead.get(kind)):  # type: ignore[call-overload]
        if recipe not in names():
            note(
                f"{Path(recipe).name}: its `instead` line hands {kind} to the recipe {other}; remove it to use this one"
            )
        return load(other, [change for change in changes if change not in choice])
    return revise(table, changes, str(recipe))


def revise(table: dict[str, Any], changes: Iterable[str], name: str) -> Recipe:
    for change in changes:
        _apply(table, change)
    try:
        recipe = Recipe.model_validate(table)
    except ValidationError as error:
        raise InputError(f"recipe {name}: {_explain(error)}") from error
    members(recipe)
    return recipe


def members(recipe: Recipe) -> list[Recipe]:
    """An ensemble's members: the recipe, with each one's changes."""
    found = []
    for place, changes in enumerate(recipe.members):
        if any(change.strip().startswith(SHARED) for change in changes):
            raise InputError(f"member {place} changes what all must share; leave out {', '.join(SHARED)}")
        found.append(revise(recipe.model_dump() | {"members": []}, changes, f"of member {place}"))
    return found


def _apply(table: Any, change: str) -> None:
    key, equals, written = (part.strip() for part in change.partition("="))
    if not equals:
        raise InputError(f"the setting {change!r} has no value; write KEY=VALUE, such as learning.steps=100")
    *path, last = key.split(".")
    try:
        for step in path:
            if isinstance(table, dict) and table.get(step) is None:
                table[step] = {}
            table = table[int(step) if isinstance(table, list) else step]
        table[int(last) if isinstance(table, list) else last] = _value(written)
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"the recipe has no place {key!r}; see `plastica recipes NAME`, and count layers from 0"
        ) from error


def _value(written: str) -> Any:
    """A TOML value, a number as people type it, or else a bare word."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {written}")["value"]
    with suppress(ValueError):
        return float(written)
    return written


def _explain(error: ValidationError) -> str:
    """One fault. An unknown key comes first, since a misspelt key also leaves one missing."""
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    tables = [table.model_fields for table in schema.Table.__subclasses__()]
    kinds = {fields["type"].annotation.__args__[0] for fields in tables if "type" in fields}  # type: ignore[union-attr]
    # Pydantic's path also names the member of each union that it tried.
    path = [part for part in map(str, fault["loc"]) if re.fullmatch(r"\w+", part) and part not in kinds]
    key = ".".join(path) or "it"
    if fault["type"] == "extra_forbidden":
        last = str(fault["loc"][-1])
        key = key if path[-1:] == [last] else ".".join([*path, last])
        close = difflib.get_close_matches(last, {name for fields in tables for name in fields} - {last}, n=1)
        return f"{key} is not a known key; " + (f"did you mean {close[0]}?" if close else "remove it")
    if fault["type"] == "missing":
        return f"{key} is missing; add it"
    return f"{key} is not valid ({fault['msg']}); change it"
