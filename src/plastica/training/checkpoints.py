"""Lets a fit go on from where it was stopped, to the very weights that it would have reached.

A checkpoint holds the model, the names of the finished stages, and the step and state of the current stage's loop.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from plastica import distributed
from plastica.model import Model
from plastica.model.history import History
from plastica.progress import track

SECONDS = 30.0
"""Between checkpoints, unless making them would then take more than `MAX_SHARE` of the time."""
MAX_SHARE = 0.02


class Checkpoints:
    """Goes on from the `last` checkpoint, and hands each new one to `save`. Every process holds the same state."""

    def __init__(
        self, last: dict[str, Any] | None = None, save: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        self.last, self.save, self.due = last or {}, save, time.monotonic() + SECONDS
        self.finished: list[str] = self.last.get("finished", [])
        self.stage = ""

    def restore(self, model: Model) -> None:
        """Bring `model` to where the last checkpoint left it, and put it in every new one."""
        self.model = model
        if "model" in self.last:
            model.load_state_dict(self.last.pop("model"))
            model.history, model.mirrored = History(**self.last["history"]), self.last["mirrored"]

    @property
    def resuming(self) -> bool:
        """Whether the current stage was stopped part of the way."""
        return self.last.get("stage") == self.stage

    def steps(
        self, total: int, description: str | None, *parts: Any, save_end: bool = False, stride: int = 1
    ) -> Iterator[int]:
        """Yield the current stage's remaining steps. `parts` are the loop's state, each with a `state_dict`."""
        for part, state in zip(parts, self.last.pop("parts"), strict=True) if self.resuming else ():
            part.load_state_dict(tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.model.device), state))
        left, clock = range(self.last["step"] if self.resuming else 0, total, stride), self._clock()
        if description and self.stage.startswith("member"):
            description = self.stage.capitalize()
        for step in track(left, description, len(left)) if description and left else left:
            yield step
            done = min(step + stride, total)
            if self.save and (next(clock) or (save_end and done == total)):
                started, model = time.monotonic(), self.model
                state = {"finished": self.finished, "stage": self.stage, "step": done, "mirrored": model.mirrored}
                state |= {"model": model.state_dict(keep_vars=True), "history": model.history.model_dump()}
                self.save(state | {"parts": [part.state_dict() for part in parts]})
                self.due = time.monotonic() + max(SECONDS, (time.monotonic() - started) / MAX_SHARE if SECONDS else 0)

    def _clock(self) -> Iterator[bool]:
        """Yield for each step whether a checkpoint is due. Processes must agree, so they ask only now and then."""
        gap, asked = 1, time.monotonic()
        while True:
            quick, asked = time.monotonic() - asked < SECONDS / 100, time.monotonic()
            due, gap = distributed.broadcast((asked >= self.due, 2 * gap if quick else max(1, gap // 2)))
            yield from [due] + [False] * (gap - 1)
