"""From stored samples to the batches that a network sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plastica.data import Dataset, Target, signals
from plastica.data.storage import selected, spans
from plastica.errors import InputError
from plastica.kernels import Shape, sent
from plastica.recipes.schema import Input
from plastica.training.devices import room_for_data
from plastica.training.draws import Draws
from plastica.training.warps import boxes

type Stored = np.ndarray | Tensor
"""Samples as a data set holds them, on the host or on the device."""
ENOUGH_SAMPLES, ENOUGH_VALUES = 4096, 2**26
"""Of more than both, an evenly spaced part gives the mean and the deviation."""
RANGES = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}
OTHER_SCALE = 32
"""Pictures this many times brighter than any seen in training are on another scale."""


def target_for(settings: Input) -> Target:
    """How to read files for a new fit."""
    return Target((settings.size,) * 2 if settings.size else None, settings.longest_side, rate=settings.rate)


class Inputs(nn.Module):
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
        self._kept: dict[int, Tensor] = {}
        self.any_length = False
        """Whether the network takes signals of any length, padded with NaN."""
        self.dtype = "float32"
        """What an export takes: 8- or 16-bit pictures, if the training data was that."""
        self.output_shape = (shape[0], *[settings.crop or side for side in shape[1:]])
        per_channel = (shape[0], *[1] * (len(shape) - 1))
        self.register_buffer("mean", torch.zeros(shape if settings.normalise == "mean-picture" else per_channel))
        self.register_buffer("deviation", torch.ones(per_channel))
        self.register_buffer("peak", torch.tensor(1.0))

    def fit(self, sources: list[Dataset]) -> None:
        """The first source sets the scale, which the others must share."""
        self.peak.fill_(sources[0].peak * self.scale(sources[0].samples.dtype))
        self.dtype = self.stored_type(sources[0].samples.dtype)
        axes = tuple(range(1, len(self.shape))) if self.settings.normalise == "standardise" else ()
        first = np.nan_to_num(sources[0].samples[0] * np.float64(self.scale(sources[0].samples.dtype)))
        origin = first[tuple(slice(1 if axis in axes else None) for axis in range(first.ndim))]
        counts, total, squares = np.zeros((3, *self.shape))
        gap = sum(map(len, sources)) // max(ENOUGH_SAMPLES, ENOUGH_VALUES // first.size)
        for data in sources:
            self.check(data)
            samples = selected(data.samples, np.arange(0, len(data), gap)) if gap > 1 else data.samples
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
    def keeping(self, *sources: Dataset | None) -> Iterator[None]:
        """Inside this block, those of the pictures or volumes that fit there stay on the device."""
        room = room_for_data(self.device) if len(self.shape) > 2 else 0
        try:
            for data in filter(None, sources):
                if (size := data.samples.size * (1 if data.samples.dtype == np.uint8 else 4)) <= room:
                    parts = [self.uploaded(data.samples[span]) for span in spans(data.samples)]
                    self._kept[id(data)], room = torch.cat(parts), room - size
            yield
        finally:
            self._kept.clear()

    def take(self, data: Dataset, rows: np.ndarray) -> Stored:
        kept = self._kept.get(id(data))
        return data.samples[rows] if kept is None else kept[sent(rows, self.device)]

    def forward(self, samples: Stored, draws: Draws | None = None, mirror: bool = False) -> Tensor:
        """A batch on the device. With `draws`, each sample gets the recipe's random crop and flip."""
        return self.varied(self.normalised(samples, mirror), draws)

    def normalised(self, samples: Stored, mirror: bool = False) -> Tensor:
        if isinstance(samples, Tensor) or (self.device.type != "cpu" and len(self.shape) > 2):
            x = samples if isinstance(samples, Tensor) else self.uploaded(samples)
            scale = self.scale(np.dtype(np.uint8)) if x.dtype == torch.uint8 else 1
            return self._standardised(x.flip(-1) if mirror else x, scale)
        samples = samples[..., ::-1] if mirror else samples
        values = np.multiply(samples, self.scale(samples.dtype), dtype=np.result_type(samples, np.float32))
        values -= self.mean.numpy()
        if self.settings.normalise == "standardise":
            values /= self.deviation.numpy()
        if len(self.shape) == 2:
            values = signals.filled(values, padded=self.any_length)
        return sent(values.astype(np.float32, copy=False), self.device)

    def varied(self, x: Tensor, draws: Draws | None = None) -> Tensor:
        """The centre; or with `draws`, any one of the corners and the centre, perhaps flipped."""
        if size := self.settings.crop:
            room, corners = np.array(x.shape[2:]) - size, 2 ** (x.ndim - 2)
            if draws:
                choices = (draws.uniform(1) * (corners + 1)).astype(int)
                starts = np.where(choices == corners, room // 2, room * (choices >> np.arange(len(room)) & 1))
                x = boxes(x, starts, self.output_shape[1:])
            else:
                for axis, spare in enumerate(room.tolist(), 2):
                    x = x.narrow(axis, spare // 2, size)
        return self.flipped(x, draws) if self.settings.flip and draws else x

    def flipped(self, x: Tensor, draws: Draws) -> Tensor:
        """About half of the samples become their mirror images."""
        return torch.where(sent(draws.uniform(*[1] * (x.ndim - 1)) < 0.5, x.device), x.flip(-1), x)

    def uploaded(self, samples: np.ndarray) -> Tensor:
        """8-bit samples as they are, and others in float32, divided by their range."""
        if samples.dtype != np.uint8:
            samples = np.multiply(samples, self.scale(samples.dtype), dtype=np.float32)
        return sent(np.array(samples, order="C"), self.device)

    def _standardised(self, samples: Tensor, scale: float) -> Tensor:
        return (samples.float() * scale - sent(self.mean, self.device)) / sent(self.deviation, self.device)

    def _apply(self, change: Any, recurse: bool = True) -> Inputs:
        """`to` only notes the device. The figures stay on the host, which then never has to wait for them."""
        self.device = change(torch.empty(0)).device
        return self

    def traceable(self, samples: Tensor) -> Tensor:
        """`forward` as torch operations, for samples of `dtype`."""
        return self.varied(self._standardised(samples, 1 / RANGES.get(np.dtype(self.dtype), 1)))

    def stored_type(self, dtype: np.dtype) -> str:
        return dtype.name if self.scale(dtype) < 1 else "float32"

    def as_stored(self, samples: np.ndarray) -> np.ndarray:
        """The same samples in `dtype`."""
        if len(self.shape) == 2:
            if samples.shape[2] > self.shape[1]:
                raise InputError(f"an ONNX file takes signals of up to {self.shape[1]} values; use the run folder")
            samples = signals.filled(samples, self.any_length, self.mean.numpy(force=True)[:, 0])
            samples = signals.padded(samples, self.shape[1])
        if samples.dtype == self.dtype:
            return np.ascontiguousarray(samples)
        return self._quantised(samples * self.scale(samples.dtype))

    def noise(self, count: int) -> np.ndarray:
        """Random samples in `dtype`, about as bright as the training data."""
        spread = self.deviation if self.settings.normalise == "standardise" else self.peak / 4
        draws = np.random.default_rng(0).normal(size=(count, *self.shape))
        return self._quantised(self.mean.numpy(force=True) + spread.numpy(force=True) * draws)

    def _quantised(self, values: np.ndarray) -> np.ndarray:
        if top := RANGES.get(np.dtype(self.dtype)):
            values = (values * top).round().clip(0, top)
        return values.astype(self.dtype)

    def scale(self, dtype: np.dtype) -> float:
        """Signals, and a run fitted on numbers beyond 1, take integers as they are."""
        return 1 / RANGES.get(dtype, 1) if len(self.shape) > 2 and self.peak <= 1 else 1
