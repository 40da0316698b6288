"""EDF and BDF recordings, through edfio, in their physical units. Voltages are in microvolts."""

import warnings
from typing import Any

import numpy as np

from plastica.data.sample import Sample, source
from plastica.data.signals import resampled
from plastica.data.target import Target
from plastica.errors import extra

MICROVOLTS = {"V": 1e6, "mV": 1e3, "nV": 1e-3}
TRIGGERS = {"status", "trigger", "marker", "event", "event marker", "sti 014"}


def open_edf(file: str, target: Target) -> Sample:
    """Open a recording. Its channels come at the rate of the fastest one; annotations and triggers are no channels."""
    with extra("edf"):
        import edfio

    def read() -> Any:
        reader = edfio.read_bdf if file.lower().endswith(".bdf") else edfio.read_edf
        with warnings.catch_warnings(record=True, action="always") as caught:
            recording = reader(source(file), header_encoding="latin-1")
        # A recorder that is still writing gives -1 as the number of records.
        if any("header indicates" in (text := str(each.message)) and " -1 " not in text for each in caught):
            raise ValueError("its length does not match its header")
        return recording

    if not (signals := (header := read()).signals):
        raise ValueError("it holds annotations, but no signals")
    rate, names = max(signal.sampling_frequency for signal in signals), [signal.label for signal in signals]
    length = round(header.duration * rate)

    def load() -> np.ndarray:
        values = np.empty((len(names), length), np.float32)
        for row, signal in zip(values, read().signals, strict=True):
            own = signal.data * MICROVOLTS.get(signal.physical_dimension, 1)
            row[:] = resampled(own, signal.sampling_frequency, rate)[:length]
        return values

    notes = [] if header.is_continuous else ["the recording was paused, and its parts are joined"]
    extras = [place for place, name in enumerate(names) if name.casefold() in TRIGGERS]
    return Sample((length,), load, notes, rate=rate, form=f"{len(names)} at {rate:g} Hz", headings=names, extras=extras)
