"""The error curve of a descent."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Curve:
    """Adds `points` points to `notes["curve"]` over `steps` steps. `test` gives the error on data that is watched."""

    def __init__(self, notes: dict[str, Any], steps: int, points: int, test: Callable[[], float] | None) -> None:
        self.notes, self.steps, self.points, self.test = notes, steps, points, test
        self.mistakes: list[Tensor] = []

    def add(self, step: int, logits: Tensor, labels: Tensor) -> None:
        self.mistakes.append((logits.argmax(1) != labels).float().mean())
        if (step + 1) * self.points // self.steps > step * self.points // self.steps:
            point = {"step": step + 1, "training": float(torch.stack(self.mistakes).mean())}
            self.notes.setdefault("curve", []).append(point | ({"test": self.test()} if self.test else {}))
            self.mistakes.clear()

    def state_dict(self) -> dict[str, Any]:
        return {"mistakes": self.mistakes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mistakes = state["mistakes"]
