"""From stored samples to the batches that a network sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plastica.data import Dataset, Target, signals
from plastica.data.storage import select_rows, spans
from plastica.errors import InputError
from plastica.kernels import Shape, to_device
from plastica.model.augmentation import BatchRandom, crop_and_flip
from plastica.model.devices import room_for_data
from plastica.recipes.schema import Input

type Stored = np.ndarray | Tensor
"""Samples as a data set holds them, on the host or on the device."""
ENOUGH_SAMPLES, ENOUGH_VALUES = 4096, 2**26
"""Of more values, an evenly spaced part gives the mean and the deviation; a mean picture takes the samples too."""
RANGES = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}
OTHER_SCALE = 32
"""Pictures this many times brighter than any seen in training are on another scale."""


def target_for(settings: Input) -> Target:
    """Return how to read files for a new fit."""
    size = (settings.size,) * 2 if settings.size else None
    return Target(size, settings.longest_side, rate=settings.rate, stretch=settings.resize == "stretch")


class Preprocessing(nn.Module):
    """Divides 8- and 16-bit pictures by their range, normalises by the training data's figures, and crops.

    On a processor the arithmetic is NumPy's: torch's threads keep spinning after an operation, and would slow the
    kernel that follows.
    """

    mean: Tensor
    deviation: Tensor
    peak: Tensor
    """The largest magnitude in the training data, once divided by its range."""

    def __init__(self, settings: Input, shape: Shape) -> None:
        super().__init__()
        if settings.crop and settings.crop > min(shape[1:]):
            raise InputError(f"samples of shape {shape} are smaller than input.crop={settings.crop}; lower the crop")
        self.settings, self.shape = settings, shape
        self.device = torch.device("cpu")
        self._cache: dict[int, Tensor] = {}
        self.any_length = False
        """Whether the network takes signals of any length, padded with NaN."""
        self.dtype = "float32"
        """What an export takes: 8- or 16-bit pictures, if the training data was that."""
        self.headings: tuple[str, ...] | None = None
        """The names of the training recordings' channels, by which those of other files are found."""
        self.sampling_rate: float | None = None
        """Of the training recordings, if they state one and are not sound."""
        self.output_shape = (shape[0], *[settings.crop or side for side in shape[1:]])
        per_channel = (shape[0], *[1] * (len(shape) - 1))
        self.register_buffer("mean", torch.zeros(shape if settings.normalise == "mean-picture" else per_channel))
        self.register_buffer("deviation", torch.ones(per_channel))
        self.register_buffer("peak", torch.tensor(1.0))

    def fit(self, sources: list[Dataset]) -> None:
        """Measure the mean and the deviation. The first source sets the scale, which the others must share."""
        self.peak.fill_(sources[0].peak * self.scale(sources[0].samples.dtype))
        self.dtype = self.stored_type(sources[0].samples.dtype)
        self.headings, self.sampling_rate = sources[0].headings, sources[0].sampling_rate
        axes = tuple(range(1, len(self.shape))) if self.settings.normalise == "standardise" else ()
        first = np.nan_to_num(sources[0].samples[0] * np.float64(self.scale(sources[0].samples.dtype)))
        origin = first[tuple(slice(1 if axis in axes else None) for axis in range(first.ndim))]
        counts, total, squares = np.zeros((3, *self.shape))
        gap = sum(map(len, sources)) // max(ENOUGH_SAMPLES if not axes else 32, ENOUGH_VALUES // first.size)
        for data in sources:
            self.check(data)
            samples = select_rows(data.samples, np.arange(0, len(data), gap)) if gap > 1 else data.samples
            for span in spans(samples):
                values = np.multiply(samples[span], self.scale(data.samples.dtype), dtype=np.float64)
                values -= origin
                counts += len(values)
                if len(self.shape) == 2 and (missing := np.isnan(values)).any():
                    values[missing] = 0
                    counts -= missing.sum(0)
                total += values.sum(0)
                squares += np.einsum("n...,n...->...", values, values)
        counts, total, squares = (sums.sum(axes, keepdims=True) for sums in (counts, total, squares))
        offset = total / counts.clip(1)
        deviation = np.sqrt(np.maximum(squares / counts.clip(1) - offset**2, 0))
        self.mean.copy_(torch.from_numpy(origin + offset))
        if axes:
            self.deviation.copy_(torch.from_numpy(np.where(deviation > 1e-7 * abs(origin + offset), deviation, 1)))

    def check(self, data: Dataset) -> None:
        """Refuse data unlike the training data."""
        if data.shape != self.shape and not (self.any_length and data.shape[:-1] == self.shape[:-1]):
            raise InputError(
                f"{data.source}: its samples have the shape {data.shape}, but the run was fitted on {self.shape}; "
                "resize them, or fit a run on this shape"
            )
        peak, fitted = data.peak * self.scale(data.samples.dtype), float(self.peak)
        if len(self.shape) > 2:
            too_bright = peak > OTHER_SCALE * max(fitted, 1)
            too_dark = fitted > OTHER_SCALE and 0 < peak <= 1 and data.samples.dtype.kind == "f"
            if too_bright or too_dark:
                raise InputError(
                    f"{data.source}: its values reach {peak:g}, but the run was fitted on values up to {fitted:g}; "
                    "scale them as in training (8-bit pictures count as 0 to 1)"
                )

    @contextmanager
    def cached_on_device(self, *sources: Dataset | None) -> Iterator[None]:
        """Inside this block, keep the pictures or volumes on the device, if they fit there."""
        room = room_for_data(self.device) if len(self.shape) > 2 else 0
        try:
            for data in filter(None, sources):
                if (size := data.samples.size * (1 if data.samples.dtype == np.uint8 else 4)) <= room:
                    parts = [self.upload(data.samples[span]) for span in spans(data.samples)]
                    self._cache[id(data)], room = torch.cat(parts), room - size
            yield
        finally:
            self._cache.clear()

    def take(self, data: Dataset, rows: np.ndarray) -> Stored:
        cached = self._cache.get(id(data))
        return data.samples[rows] if cached is None else cached[to_device(rows, self.device)]

    def forward(self, samples: Stored, random: BatchRandom | None = None, mirror: bool = False) -> Tensor:
        """Return a normalised batch on the device. With `random`, each sample gets the recipe's crop and flip."""
        return crop_and_flip(self.normalised(samples, mirror), self.settings, random)

    def normalised(self, samples: Stored, mirror: bool = False) -> Tensor:
        if isinstance(samples, Tensor) or (self.device.type != "cpu" and len(self.shape) > 2):
            x = samples if isinstance(samples, Tensor) else self.upload(samples)
            scale = self.scale(np.dtype(np.uint8)) if x.dtype == torch.uint8 else 1
            x = (x.flip(-1) if mirror else x).float() * scale
            return (x - to_device(self.mean, self.device)) / to_device(self.deviation, self.device)
        samples = samples[..., ::-1] if mirror else samples
        values = np.multiply(samples, self.scale(samples.dtype), dtype=np.result_type(samples, np.float32))
        values -= self.mean.numpy()
        if self.settings.normalise == "standardise":
            values /= self.deviation.numpy()
        if len(self.shape) == 2:
            values = signals.fill_gaps(values, padded=self.any_length)
        return to_device(values.astype(np.float32, copy=False), self.device)

    def upload(self, samples: np.ndarray) -> Tensor:
        """Send samples to the device: 8-bit ones as they are, and others in float32, divided by their range."""
        if samples.dtype != np.uint8:
            samples = np.multiply(samples, self.scale(samples.dtype), dtype=np.float32)
        return to_device(np.array(samples, order="C"), self.device)

    def _apply(self, change: Any, recurse: bool = True) -> Preprocessing:
        """Note the device only. The figures stay on the host, which then never has to wait for them."""
        self.device = change(torch.empty(0)).device
        return self

    @property
    def full_scale(self) -> int | None:
        """The stored value that counts as 1: the range of 8- or 16-bit training pictures, or 1 for measurements."""
        return 1 if self.peak > 1 else RANGES.get(np.dtype(self.dtype))

    def stored_type(self, dtype: np.dtype) -> str:
        return dtype.name if self.scale(dtype) < 1 else "float32"

    def as_stored(self, samples: np.ndarray) -> np.ndarray:
        """Return the same samples in `dtype`."""
        if len(self.shape) == 2:
            if samples.shape[2] > self.shape[1]:
                raise InputError(f"an ONNX file takes signals of up to {self.shape[1]} values; use the run folder")
            samples = signals.fill_gaps(samples, self.any_length, self.mean.numpy(force=True)[:, 0])
            samples = signals.padded(samples, self.shape[1])
        if samples.dtype == self.dtype:
            return np.ascontiguousarray(samples)
        return self._quantised(samples * self.scale(samples.dtype))

    def noise(self, count: int) -> np.ndarray:
        """Return random samples in `dtype`, about as bright as the training data."""
        spread = self.deviation if self.settings.normalise == "standardise" else self.peak / 4
        normal = np.random.default_rng(0).normal(size=(count, *self.shape))
        return self._quantised(self.mean.numpy(force=True) + spread.numpy(force=True) * normal)

    def _quantised(self, values: np.ndarray) -> np.ndarray:
        if top := RANGES.get(np.dtype(self.dtype)):
            values = (values * top).round().clip(0, top)
        return values.astype(self.dtype)

    def scale(self, dtype: np.dtype) -> float:
        """Return the factor on stored values. It is 1 for signals, and for a run fitted on numbers beyond 1."""
        return 1 / RANGES.get(dtype, 1) if len(self.shape) > 2 and self.peak <= 1 else 1
