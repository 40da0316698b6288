"""aeon's .ts format: a header of @ lines, then a signal in each line, with colons between its channels."""

import re
from pathlib import Path

import numpy as np

from plastica.data.dataset import Dataset
from plastica.data.headings import MAX_BYTES, count_cells, to_numbers
from plastica.data.readers.rows import parse_signals
from plastica.data.sheets import text_at
from plastica.data.signals import Ragged
from plastica.data.target import Target
from plastica.errors import InputError
from plastica.files import read_text

MAX_STRETCH = 100
"""Time stamps may leave a signal this many times as long as its values are many."""


def read_ts(path: Path, target: Target) -> Dataset:
    """Read the signals, with their classes or numbers."""
    lines = [(number, line.strip()) for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1)]
    header = {
        words[0]: words[1:2] == ["true"] for _, text in lines if text[:1] == "@" and (words := text.lower().split())
    }
    if "@data" not in header:
        raise InputError(f"{path}: it has no @data line; give a time-series file in aeon's .ts format")
    lines, labels = [(number, line) for number, line in lines if line and line[0] not in "#@%"], None
    if header.get("@classlabel") or header.get("@targetlabel"):
        labels = np.array([text_at(path, (number, [line.rpartition(":")[2].strip()]), 0) for number, line in lines])
        lines = [(number, line.rpartition(":")[0]) for number, line in lines]
    samples = parse_signals(path, lines, _stamped if header.get("@timestamps") else _channels)
    data = Dataset(samples, labels, source=str(path))
    return data.with_numbers() if header.get("@targetlabel") else data


def _channels(line: str) -> np.ndarray:
    return Ragged([to_numbers(part.split(","))[None] for part in line.split(":")])[:][:, 0]


def _stamped(line: str) -> np.ndarray:
    """Put (time, value) pairs onto even steps, of the median gap between the times. Steps with no value are gaps."""
    channels = []
    for part in re.split(r":(?![^(]*\))", line):
        pairs = [pair.rpartition(",") for pair in re.findall(r"\(([^)]*)\)", part)]
        stamps = [stamp.strip() for stamp, _, _ in pairs]
        times = np.array(stamps, "datetime64[us]" if count_cells(stamps)[1] else float).astype(float)
        channels.append((times, to_numbers([value for _, _, value in pairs])))
    every = np.unique(np.concatenate([times for times, _ in channels]))
    step = np.median(np.diff(every)) if len(every) > 1 else 1
    if not (length := (every[-1] - every[0]) / step) <= MAX_STRETCH * len(every):
        raise ValueError("its times are too uneven for even steps")
    out = np.full((len(channels), round(length) + 1), np.nan)
    for row, (times, values) in zip(out, channels, strict=True):
        row[((times - every[0]) / step).round().astype(int)] = values
    return out
