"""Files that each hold one signal: WAV and FLAC, brought to one rate and one channel, or CSV."""

import math
from collections import Counter
from contextlib import suppress

import numpy as np

from plastica.data import series
from plastica.data.chunks import cause
from plastica.data.decoding import Decoded
from plastica.data.signals import Ragged
from plastica.data.target import Target
from plastica.memory import require
from plastica.progress import track

SOUNDS, TABLES = (".wav", ".flac"), (".csv", ".tsv")
RATES = range(10, 1_000_001)


def usual_rate(files: list[str], target: Target) -> int:
    """The run's, or else the files' median."""
    import soundfile

    headers = []
    for file in files:
        with suppress(soundfile.SoundFileError):
            headers.append(soundfile.info(file))
    rates = sorted(header.samplerate for header in headers if header.samplerate in RATES) or [RATES[0]]
    rate = target.rate or rates[len(rates) // 2]
    require(
        4 * rate * sum(header.duration for header in headers), "all this sound", "lower input.rate, or use fewer files"
    )
    return rate


def read_all(files: list[str], rate: int | None, channels: int | None) -> Decoded:
    """With a `rate`, the files are sound."""
    rows, faults, originals = [], {}, {"depths": Counter[str]()}
    for file in track(files, "Reading files", len(files)):
        try:
            row, form = _sound(file, rate) if rate else (series.read_columns(file), "text")
            if not np.isfinite(row).any() or np.isinf(row).any():
                raise ValueError("it holds no values, or infinite ones")
            if len(row) != (channels := channels or len(row)):
                raise ValueError(f"it has {len(row)} channels, where {channels} are needed")
        except (ValueError, RuntimeError, OSError) as error:
            faults[file] = getattr(error, "error_string", None) or cause(error).removeprefix(f"{file}: ")
            continue
        rows.append(row)
        originals["depths"][form] += 1
    return Decoded(Ragged(rows) if rows else np.empty(0), faults, originals)


def _sound(file: str, rate: int) -> tuple[np.ndarray, str]:
    import soundfile

    with soundfile.SoundFile(file) as sound:
        if sound.samplerate not in RATES:
            raise ValueError(f"its header claims {sound.samplerate} Hz")
        values, form = (
            sound.read(dtype="float32", always_2d=True).mean(1),
            f"{sound.channels} × {sound.subtype} at {sound.samplerate} Hz",
        )
        if sound.samplerate != rate:
            from scipy.signal import resample_poly

            common = math.gcd(rate, sound.samplerate)
            values = resample_poly(values, rate // common, sound.samplerate // common)
    return values[None], form
