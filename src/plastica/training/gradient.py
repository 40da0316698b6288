"""The one gradient loop, which every stage that descends on the cross-entropy runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from plastica import distributed
from plastica.constraints import free
from plastica.constraints.layers import constrained_weights
from plastica.errors import InputError
from plastica.kernels import to_device
from plastica.model import Model
from plastica.nn.supervised import Dropout
from plastica.training.batches import BatchSampler
from plastica.training.context import Context
from plastica.training.weights import class_weights, sample_weights

WARM_UP, COOL_DOWN = 0.03, 0.8


class Curve:
    """Adds `points` errors to the model's history over `steps` steps. `test` gives the error on watched data."""

    def __init__(self, model: Model, steps: int, points: int, test: Callable[[], float] | None) -> None:
        self.model, self.steps, self.points, self.test = model, steps, points, test
        self.errors: list[Tensor] = []

    def add(self, step: int, logits: Tensor, targets: Tensor) -> None:
        self.errors.append((logits.argmax(1) != targets).float().mean())
        if (step + 1) * self.points // self.steps > step * self.points // self.steps:
            point = {"step": step + 1, "training": float(torch.stack(self.errors).mean())}
            self.model.eval().history.curve.append(point | ({"test": self.test()} if self.test else {}))
            self.errors.clear()

    def state_dict(self) -> dict[str, Any]:
        return {"errors": self.errors}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.errors = state["errors"]


def gradient_steps(
    model: Model,
    context: Context,
    description: str,
    steps: int,
    sampler: BatchSampler,
    logits: Callable[[np.ndarray], Tensor],
    schedulers: Sequence[LRScheduler],
    *,
    rows: np.ndarray | None = None,
    smoothing: float = 0.0,
    sharded: bool = True,
    curve: Curve | None = None,
    state: Sequence[Any] = (),
) -> Iterator[int]:
    """Step the schedulers' optimisers on each batch of the labelled data, or of those `rows`, and yield after each.

    `logits` gets this process's shard of the batch, and gradients are summed; or if not `sharded`, the whole batch.
    `state` is whatever else a checkpoint must hold.
    """
    if sharded and sampler.batch < (count := distributed.world_size()):
        raise InputError(
            f"{count} processes cannot share a batch of {sampler.batch}; start fewer, or raise readout.batch"
        )
    optimizers, targets = [scheduler.optimizer for scheduler in schedulers], model.targets(context.data)
    weights = sample_weights(model, context.data, targets, class_weights(model, context.data, context.class_weight))
    weights /= weights.mean() * sampler.batch
    parameters = [each for optimizer in optimizers for group in optimizer.param_groups for each in group["params"]]
    frozen = [each.requires_grad_() for each in parameters if not each.requires_grad]
    parts = sampler, *optimizers, *schedulers, *state, *filter(None, [curve])
    try:
        for step in context.checkpoints.steps(steps, description, *parts, save_end=model.recipe.backpropagates):
            batch = next(sampler)[sampler.local.shard if sharded else slice(None)]
            batch = batch if rows is None else rows[batch]
            with torch.enable_grad():
                scores, wanted = logits(batch), to_device(targets[batch], model.device)
                losses = F.cross_entropy(scores, wanted, label_smoothing=smoothing, reduction="none")
                gradients = list(torch.autograd.grad(losses, parameters, to_device(weights[batch], model.device)))
            for each, gradient in zip(
                parameters, distributed.all_reduce_many(gradients) if sharded else gradients, strict=True
            ):
                each.grad = gradient
            for scheduler in schedulers:
                scheduler.optimizer.step()
                scheduler.step()
            yield step
            if curve:
                curve.add(step, scores, wanted)
    finally:
        for each in parameters:
            each.grad = None
        for each in frozen:
            each.requires_grad_(False)
        _set_dropout(model.eval(), None)


def warm_up_and_cool_down(optimizer: torch.optim.Optimizer, steps: int) -> LRScheduler:
    """Return a schedule that rises quickly to the full rate, and falls linearly to zero."""
    steps = max(steps, 1)
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / steps / WARM_UP, 1, (1 - step / steps) / COOL_DOWN)
    )


def initialise_readout(model: Model, context: Context) -> None:
    """Give an unconstrained readout random weights, through which gradients can reach the layers."""
    if not (context.checkpoints.resuming or constrained_weights(model.readout)):
        draws = context.random(model).normal(0, model.width**-0.5, model.readout.weight.shape)
        free(model.readout).copy_(torch.from_numpy(draws).float())


def train_mode(model: Model, random: np.random.Generator) -> torch.nn.Module:
    """Return the network, ready for one step of backpropagation."""
    _set_dropout(model, torch.Generator(model.device).manual_seed(int(random.integers(2**63)) + distributed.rank()))
    return model.network.train()


def _set_dropout(model: Model, generator: torch.Generator | None) -> None:
    for module in model.network.modules():
        if isinstance(module, Dropout):
            module.generator = generator
