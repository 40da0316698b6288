"""Many files that each hold one signal, brought to the same channels and one rate."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median_high

import numpy as np

from plastica.data.decoding import Decoded
from plastica.data.headings import places_of
from plastica.data.readers import open_sample
from plastica.data.sample import Sample, cause
from plastica.data.signals import Ragged, resampled
from plastica.data.target import Target
from plastica.memory import require
from plastica.progress import track


def read_all(files: list[str], target: Target, sound: bool) -> Decoded:
    """Read every file with the target's channels and rate, or else with those of most files."""
    opened, rows, faults, notes, forms = {}, [], {}, [], Counter[str]()

    @contextmanager
    def trying(file: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        # A decoder can fail on a damaged file in any way at all.
        except Exception as error:
            faults[file] = cause(error).removeprefix(f"{file}: ")

    for file in track(files, "Opening files", len(files)):
        with trying(file):
            opened[file] = open_sample(file, target)
    timed = [(sample.rate, sample.size[0] * len(sample.headings)) for sample in opened.values() if sample.rate]
    rate = (target.rate if sound else target.sampling_rate) or (median_high(own for own, _ in timed) if timed else None)
    require(sum(4 * count * (rate or own) / own for own, count in timed), "all these recordings", "use fewer files")
    wanted = target.headings if len(target.headings or ()) == target.channels else None
    wanted = wanted or _usual_headings(list(opened.values()), target.channels)
    for file, sample in track(opened.items(), "Reading files", len(opened)):
        with trying(file):
            places = _channels(sample, wanted, None if target.headings else target.channels)
            if not np.isfinite(row := sample.load()[places]).any() or np.isinf(row).any():
                raise ValueError("it holds no values, or infinite ones")
            rows.append(resampled(row, sample.rate, rate, sound))
            forms[sample.form] += 1
            others = [name or str(place + 1) for place, name in enumerate(sample.headings) if place not in places]
            notes += [(text, file) for text in sample.notes]
            notes += [(f"column {name} is no channel, and is left out", file) for name in others]
    fields = {"skipped": faults, "originals": {"depths": forms}, "headings": wanted if all(wanted) else None}
    return Decoded(Ragged(rows) if rows else np.empty(0), notes, fields | {"rate" if sound else "sampling_rate": rate})


def _own_channels(sample: Sample, count: int | None) -> list[int]:
    """Return the places of a file's channels. A run that knows only their `count` may have taken extras for some."""
    every = range(len(sample.headings))
    choices = ([place for place in every if place not in extras] for extras in (sample.extras, sample.extras[:1], ()))
    usual = next(choices) or list(every)
    return next((places for places in (usual, *choices) if len(places) == count), usual)


def _usual_headings(samples: list[Sample], count: int | None) -> tuple[str, ...]:
    """Return the channels that most files have, in the order of the first such file. Named and fewer win a tie."""
    own = [tuple(sample.headings[place] for place in _own_channels(sample, count)) for sample in samples]
    keys = [tuple(sorted(map(str.casefold, names))) for names in own]
    votes = Counter(key for key in keys if count in (None, len(key)))
    if not votes:
        return ("",) * (count or 1)
    return own[keys.index(max(votes, key=lambda key: (votes[key], all(key), -len(key))))]


def _channels(sample: Sample, wanted: tuple[str, ...], count: int | None) -> list[int]:
    """Return the places of the `wanted` channels: by name, or where there are no names, by position."""
    if places := places_of(wanted, sample.headings):
        return places
    own = _own_channels(sample, count)
    names = [sample.headings[place] for place in own]
    if all(wanted) and all(names) and len(wanted) + len(own) > 2:
        raise ValueError(f"its channels are {', '.join(names)}, where {', '.join(wanted)} are needed")
    if len(own) != len(wanted):
        raise ValueError(f"it has {len(own)} channels, where {len(wanted)} are needed")
    return own
