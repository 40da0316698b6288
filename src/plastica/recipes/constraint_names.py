"""Constraints as a recipe writes them: "binary", "levels(4)", "n-of-m(2, 4)" or "positive + levels(4)"."""

import re

CLASSES = {
    "binary": "Binary",
    "zero-one": "ZeroOne",
    "ternary": "Ternary",
    "signed-byte": "SignedByte",
    "levels": "Levels",
    "bounded": "Bounded",
    "tanh": "Tanh",
    "positive": "Positive",
    "negative": "Negative",
    "positive-quadratic": "PositiveQuadratic",
    "negative-quadratic": "NegativeQuadratic",
    "dale": "Dale",
    "orthogonal": "Orthogonal",
    "unit-norm": "UnitNorm",
    "simplex": "Simplex",
    "top-k": "TopK",
    "n-of-m": "NOfM",
}
NONE = "none"


def links(written: str) -> list[tuple[str, list[float]]]:
    """Each link of the chain, as a class in `plastica.constraints` and its arguments."""
    if written.strip().lower() == NONE:
        return []
    found = []
    for link in written.lower().split("+"):
        match = re.fullmatch(r"\s*([a-z-]+)\s*(?:\((.*)\))?\s*", link)
        if not match or match[1] not in CLASSES:
            raise ValueError(f"{link.strip()!r} is no constraint; use {NONE}, {', '.join(CLASSES)}")
        numbers = [number.strip() for number in (match[2] or "").split(",") if number.strip()]
        found.append((CLASSES[match[1]], [int(number) if number.isdigit() else float(number) for number in numbers]))
    return found
