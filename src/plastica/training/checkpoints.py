"""Lets a fit go on from where it was stopped, to the very weights that it would have reached.

A fit is a fixed sequence of stages, each a loop. A checkpoint holds the model, and the place and state of one loop.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch.utils._pytree import tree_map_only

from plastica import ranks
from plastica.errors import InputError
from plastica.files import staged
from plastica.progress import track
from plastica.training.model import Model

SECONDS = 30.0
"""Between checkpoints, unless making them would then take more than `MOST_SHARE` of the time."""
MOST_SHARE = 0.02


class Checkpoints:
    """Without a `path`, nothing is kept. All processes hold the same state, and the first keeps it."""

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.stage, self.due = path, 0, time.monotonic() + SECONDS
        self.saved: dict[str, Any] = {"stage": -1}
        if path:
            self.saved = ranks.first(_read(path) if not ranks.rank() and path.exists() else self.saved)

    def follow(self, model: Model) -> None:
        """Puts `model` in every checkpoint, after bringing it to where the last one left it."""
        self.model = model
        if "model" in self.saved:
            model.load_state_dict(self.saved.pop("model"))
            model.notes, model.mirrored = self.saved["notes"], self.saved["mirrored"]

    @property
    def fresh(self) -> bool:
        """Whether the next stage starts from its beginning."""
        return self.saved["stage"] < self.stage

    @property
    def finished(self) -> bool:
        """Whether the next stage was done before, and will be skipped."""
        return self.saved["stage"] > self.stage

    def steps(
        self, total: int, description: str | None, *parts: Any, keep_end: bool = False, stride: int = 1
    ) -> Iterator[int]:
        """The next stage's steps that are still to do. `parts`, with `state_dict` and `load_state_dict`, are the rest
        of the loop's state."""
        stage, first = self.stage, total if self.finished else 0
        self.stage += 1
        if stage == self.saved["stage"]:
            first = self.saved["done"]
            for part, state in zip(parts, self.saved.pop("parts"), strict=True):
                part.load_state_dict(_moved(state, self.model.device))
        left, clock = range(first, total, stride), self._clock()
        for step in track(left, description, len(left)) if description and left else left:
            yield step
            done = min(step + stride, total)
            if self.path and (next(clock) or (keep_end and done == total)):
                started = time.monotonic()
                self._write(self.path, {"stage": stage, "done": done, "parts": [part.state_dict() for part in parts]})
                self.due = time.monotonic() + max(SECONDS, (time.monotonic() - started) / MOST_SHARE if SECONDS else 0)

    def _clock(self) -> Iterator[bool]:
        """For each step, whether a checkpoint is due. Processes wait for each other to agree, so that is done only
        about a hundred times between checkpoints."""
        gap, asked = 1, time.monotonic()
        while True:
            quick, asked = time.monotonic() - asked < SECONDS / 100, time.monotonic()
            due, gap = ranks.first((asked >= self.due, 2 * gap if quick else max(1, gap // 2)))
            yield from [due] + [False] * (gap - 1)

    def _write(self, path: Path, state: dict[str, Any]) -> None:
        if ranks.rank():
            return
        model = self.model
        state |= {"model": model.state_dict(keep_vars=True), "notes": model.notes, "mirrored": model.mirrored}
        tensors: dict[str, torch.Tensor] = {}
        outline = json.dumps(_outline(state, tensors))
        with staged(path) as new:
            try:
                safetensors.torch.save_file(tensors, new, {"outline": outline})
            except safetensors.SafetensorError as error:
                raise OSError(None, str(error), str(path)) from error


def _outline(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """`value` as JSON, with its arrays moved to `tensors`."""
    if isinstance(value, torch.Tensor | np.ndarray):
        tensor = torch.as_tensor(value).detach().cpu().contiguous()
        tensors[name := str(len(tensors))] = (
            tensor if tensor.nbytes == tensor.untyped_storage().nbytes() else tensor.clone()
        )
        return {"tensor": name}
    if isinstance(value, dict):
        return {"pairs": [[key, _outline(item, tensors)] for key, item in value.items()]}
    return [_outline(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def _moved(state: Any, device: torch.device) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), state)


def _read(path: Path) -> dict[str, Any]:
    def filled(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(filled, value)) if isinstance(value, list) else value
        return (
            file.get_tensor(value["tensor"]).clone() if "tensor" in value else {k: filled(v) for k, v in value["pairs"]}
        )

    try:
        with safetensors.safe_open(path, "pt") as file:
            return filled(json.loads(file.metadata()["outline"]))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: the checkpoint is damaged ({error}); delete it, and resume again") from error
