"""Checks that the modules share."""

from collections.abc import Sequence

from plastica import kernels
from plastica.errors import InputError
from plastica.kernels import Map, Shape

PerAxis = int | Sequence[int]


def per_axis(name: str, value: PerAxis, dims: int, least: int = 1) -> Shape:
    """One integer for each spatial axis."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * dims
    if len(values) != dims or min(values) < least:
        raise InputError(f"{name}={value} is not valid; give one integer of at least {least}, or {dims} of them")
    return values


def check_batch(x: Map) -> None:
    """One NaN would spread to every filter that it touches, so it is stopped at the door."""
    if not len(x):
        raise InputError("the batch is empty; pass at least one sample")
    if not kernels.backend(x).energy(x).isfinite():
        raise InputError("the batch holds NaN, infinite or overflowing values; remove or replace them")
