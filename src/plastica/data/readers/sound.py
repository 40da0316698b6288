"""WAV, FLAC and the other formats of libsndfile, mixed to one channel."""

import re

import numpy as np

from plastica.data.sample import Sample, source
from plastica.data.target import Target

RATES = range(10, 1_000_001)
UNKNOWN_LENGTH = 0x7FFF0000
"""A recorder that writes to a pipe claims at least this many frames or bytes."""


def open_sound(file: str, target: Target) -> Sample:
    """Open a sound. One that is much shorter than its header says is refused."""
    import soundfile

    with soundfile.SoundFile(source(file)) as header:
        rate, frames, form = header.samplerate, header.frames, f"{header.channels} × {header.subtype}"
        lengths = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)", header.extra_info)
    if rate not in RATES:
        raise ValueError(f"its header claims {rate} Hz")
    if lengths and int(lengths[2]) + 1024 < int(lengths[1]) < UNKNOWN_LENGTH:
        raise ValueError(f"it is cut short, at {lengths[2]} of {lengths[1]} bytes")

    def load() -> np.ndarray:
        with soundfile.SoundFile(source(file)) as sound:
            # soundfile seeks after each read, which fails at the end of a FLAC file of unknown length.
            vars(sound)["seekable"], blocks = lambda: False, []
            while len(block := sound.read(min(frames, 2**18), dtype="float32", always_2d=True)):
                blocks.append(block.mean(1))
        return np.concatenate(blocks or [[]])[None]

    return Sample((frames * (frames < UNKNOWN_LENGTH),), load, rate=rate, form=f"{form} at {rate} Hz", headings=[""])
