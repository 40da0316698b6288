"""Finds a recipe by name or path, applies `--set` changes, and checks it."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from plastica.errors import InputError
from plastica.nn import Network
from plastica.progress import note
from plastica.recipes.files import names, text
from plastica.recipes.schema import Recipe
from plastica.serialization import subclasses
from plastica.settings import Table

type Settings = Mapping[str, Any] | Iterable[str | tuple[str, Any]]
"""Changes to a recipe: values by key, or as `--set` takes them, such as "layers.0.units=64"."""
SHARED = (
    *(f"input.{key}" for key in ("size", "longest_side", "resize", "normalise", "crop", "mirror")),
    "readout.type",
    "members",
    "self_sizing",
)
"""What the members of an ensemble have in common."""


def load(
    recipe: str | os.PathLike[str], settings: Settings = (), kind: str = "pictures", quiet: bool = False
) -> Recipe:
    """Return a recipe with `settings` applied. If it names another for that `kind` of data, they apply to that one."""
    changes = pairs(settings)
    try:
        table = tomllib.loads(text(recipe))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{recipe}: it is not valid TOML ({error}); mend that line, with plain quotation marks and decimal points"
        ) from error
    choice = [change for change in changes if change[0].startswith("instead")]
    if "instead" in table and (other := revise(table, choice, str(recipe)).instead.get(kind)):  # type: ignore[call-overload]
        if not (quiet or recipe in names()):
            note(
                f"{Path(recipe).name}: its `instead` line hands {kind} to the recipe {other}; remove it to use this one"
            )
        return load(other, [change for change in changes if change not in choice])
    return revise(table, changes, str(recipe))


def for_network(network: Network, settings: Settings) -> Recipe:
    """Return the recipe, without layers, that trains a user's own network."""
    only(settings, r"readout|input|constraint|learning\.(steps|batch)", "your network has its own layers and rates")
    table = {
        "description": "Your own network, with a ridge readout",
        "layers": [],
        "input": {"mirror": "validate"},
        "learning": {"steps": 300 if (steps := getattr(network, "steps", None)) is None else steps, "batch": 64},
        "readout": {"type": "ridge", "self_training": 50000},
    }
    return revise(table, settings, "of your network")


def for_same_features(recipe: Recipe, settings: Settings) -> Recipe:
    """Return a run's recipe with changes that leave its features as they are."""
    only(settings, r"readout|tuning|input\.mirror|layers\.\d+\.(gradient|competition)", "the run's features are kept")
    return revise(recipe.model_dump(), settings, "of the run")


def only(settings: Settings, pattern: str, reason: str) -> None:
    """Refuse settings whose keys do not start with `pattern`."""
    if others := [key for key, _ in pairs(settings) if not re.match(pattern, key)]:
        raise InputError(f"{reason}, so {others[0]} cannot be set; leave it out")


def revise(table: dict[str, Any], settings: Settings, name: str) -> Recipe:
    """Return the recipe in `table`, checked, after applying `settings` to it in place."""
    for key, value in pairs(settings):
        _assign(table, key, value)
    try:
        recipe = Recipe.model_validate(table)
    except ValidationError as error:
        raise InputError(f"recipe {name}: {_explain(error)}") from error
    members(recipe)
    return recipe


def members(recipe: Recipe) -> list[Recipe]:
    """Return an ensemble's members: the recipe, with each one's changes."""
    found = []
    for place, changes in enumerate(recipe.members):
        if any(change.strip().startswith(SHARED) for change in changes):
            raise InputError(f"member {place} changes what all must share; leave out {', '.join(SHARED)}")
        found.append(revise(recipe.model_dump() | {"members": []}, changes, f"of member {place}"))
    return found


def pairs(settings: Settings) -> list[tuple[str, Any]]:
    """Return `settings` as (key, value)."""
    found = []
    for change in settings.items() if isinstance(settings, Mapping) else settings:
        if isinstance(change, str):
            key, equals, written = (part.strip() for part in change.partition("="))
            if not equals:
                raise InputError(f"the setting {change!r} has no value; write KEY=VALUE, such as learning.steps=100")
            change = key, _value(written)
        found.append(change)
    return found


def _assign(table: Any, key: str, value: Any) -> None:
    *path, last = key.split(".")
    try:
        for step in path:
            if isinstance(table, dict) and table.get(step) is None:
                table[step] = {}
            table = table[int(step) if isinstance(table, list) else step]
        table[int(last) if isinstance(table, list) else last] = _copied(value)
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"the recipe has no place {key!r}; see `plastica recipes NAME`, and count layers from 0"
        ) from error


def _copied(value: Any) -> Any:
    """Return `value` in TOML's types: lists for tuples, and Python's numbers for NumPy's."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_copied, value))
    return value.item() if isinstance(value, np.generic) else value


def _value(written: str) -> Any:
    """Parse a TOML value, a number as people type it, or else a bare word."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {written}")["value"]
    with suppress(ValueError):
        return float(written)
    return written


def _explain(error: ValidationError) -> str:
    """Describe one fault. An unknown key comes first, since a misspelt key also leaves one missing."""
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    tables = [table.model_fields for table in subclasses(Table)]
    kinds = {fields["type"].annotation.__args__[0] for fields in tables if "type" in fields}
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
