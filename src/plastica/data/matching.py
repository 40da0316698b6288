"""Finds the sample that a table's row means, however its name was typed."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property

type Parts = tuple[str, ...]


def _parts(name: str) -> Parts:
    return tuple(part for part in re.split(r"[\\/]", unicodedata.normalize("NFC", name)) if part not in ("", "."))


def _folded(parts: Parts) -> Parts:
    return tuple(part.casefold() for part in parts)


def _stem(parts: Parts) -> Parts:
    return _folded((*parts[:-1], re.sub(r"(\.nii)?\.\w+$", "", parts[-1], flags=re.IGNORECASE)))


def _number(parts: Parts) -> Parts:
    """Return the path with 007 and 7.0 as 7, as spreadsheets change them."""
    return (*parts[:-1], re.sub(r"^0*(\d+)(\.0)?$", r"\1", parts[-1]))


class _Index:
    """Looks names up in one spelling: `stored` spells the samples' paths, and `typed` the rows'."""

    def __init__(
        self, samples: Sequence[tuple[str, str]], stored: Callable[[Parts], Parts], typed: Callable[[Parts], Parts]
    ) -> None:
        self.samples, self.stored, self.typed = samples, stored, typed

    @cached_property
    def _tables(self) -> tuple[dict[Parts, list[int]], dict[Parts, list[int]]]:
        """The places by name within the data, and by every other end of the path."""
        names: dict[Parts, list[int]] = {}
        ends: dict[Parts, list[int]] = {}
        for place, (root, name) in enumerate(self.samples):
            own = _parts(name)
            path = self.stored((root, *own))
            for start in range(len(path)):
                (names if start == 1 else ends).setdefault(path[start:], []).append(place)
        return names, ends

    def find(self, parts: Parts) -> list[int]:
        (names, ends), typed = self._tables, self.typed(parts)
        if found := names.get(typed):
            return [place for place in found if self.samples[place][0] == self.samples[found[0]][0]]
        if found := ends.get(typed):
            return found
        # A longer path, perhaps from another computer, must end with a sample's whole name.
        for start in range(1, len(typed)):
            rooted = [
                place
                for place in ends.get(typed[start:], ())
                if len(_parts(self.samples[place][1])) < len(typed) - start
            ]
            if found := rooted or names.get(typed[start:]):
                return found
        return []


class Matcher:
    """Finds `samples`, which are pairs of the data's own name and a name within it. Earlier data wins a tie."""

    def __init__(self, samples: Sequence[tuple[str, str]]) -> None:
        spellings = [
            (tuple, tuple),
            (_folded, _folded),
            (_stem, _folded),
            (lambda parts: _number(_stem(parts)), lambda parts: _number(_folded(parts))),
        ]
        self.indices = [_Index(samples, *spelling) for spelling in spellings]  # type: ignore[arg-type]

    def find(self, name: str) -> list[int]:
        """Return the places that fit best: none, one, or several if the name is ambiguous."""
        parts = _parts(name)
        return next(filter(None, (index.find(parts) for index in self.indices)), []) if parts else []
