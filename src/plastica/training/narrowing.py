"""The same model with one layer narrower, and what follows it mended to compute nearly what it did."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica.data import Dataset
from plastica.kernels import reference
from plastica.kernels.bank import GROUPS
from plastica.nn import Whitening, WinTally
from plastica.readout.selection import needed
from plastica.recipes import schema
from plastica.recipes.builder import learners
from plastica.recipes.schema import Recipe
from plastica.training.model import Model

MOST_ROWS, MOST_VALUES = 4096, 2**26
"""Of the features or patches by which units are chosen."""
PATCH_SAMPLES, MOST_PATCHES, CHOOSING_PATCHES = 256, 2**15, 2048
DAMPING = 1e-4


def width_key(recipe: Recipe, place: int) -> str | None:
    """The key of the width of that layer, if it can be narrowed."""
    layer = recipe.layers[place]
    after = [other for other in recipe.layers[place + 1 :] if not isinstance(other, schema.Tap)]
    if isinstance(layer, schema.Tally):
        return "groups"
    if isinstance(layer, schema.Whiten):
        # A first whitening is the only view of the samples, and cheap.
        first = not any(isinstance(other, schema.Graded) for other in recipe.layers[:place])
        mendable = after and isinstance(after[0], schema.Whiten | schema.Graded)
        return "components" if mendable and layer.components and not (first or layer.outputs) else None
    if isinstance(layer, schema.Graded):
        return "units" if layer is recipe.layers[-1] or (after and isinstance(after[0], schema.Whiten)) else None
    last = all(isinstance(other, schema.MaxPool) for other in recipe.layers[place + 1 :])
    return "units" if isinstance(layer, schema.Competitive) and last and layer.groups == 1 else None


def with_widths(recipe: Recipe, widths: dict[int, int]) -> Recipe:
    layers = list(recipe.layers)
    for place, width in widths.items():
        layers[place] = layers[place].model_copy(update={str(width_key(recipe, place)): width})
    return recipe.model_copy(update={"layers": layers})


@torch.no_grad()
def narrowed(model: Model, place: int, width: int, data: Dataset, scores: Tensor) -> Model:
    """Its readout is blank. `scores` are what the whole model's readout gave for `data`, which is in random order."""
    recipe = with_widths(model.recipe, {place: width})
    new = Model(recipe, model.inputs.shape, model.classes, model.seed, model.task).to(model.device)
    new.inputs, new.mirrored, new.layout = model.inputs, model.mirrored, model.layout
    layer, modules = model.recipe.layers[place], learners(model.recipe, model.network)
    following = next((own[0] for later, own in modules.items() if later > place), None)
    changes: dict[nn.Module, dict[str, Tensor]] = {}
    if isinstance(layer, schema.Tally):
        tally = model.network[0]
        changes[tally] = _rows(tally, *_groups(model, tally, width, data, scores))
    elif isinstance(layer, schema.Whiten):
        changes[modules[place][0]] = _rows(modules[place][0], torch.arange(width), layer.components or 0)
        changes[following] = _mended(model, following, torch.arange(width), data)  # type: ignore[index]
    elif following:
        (conv,), (z, targets) = modules[place], _patches(model, following, data, CHOOSING_PATCHES)
        x = z.view(len(z), 2, conv.out_channels, -1).transpose(1, 2).flatten(2)
        kept = needed(x[:, None], targets, width)[0].cpu()
        changes[conv] = _rows(conv, kept, conv.out_channels)
        changes[following] = _mended(model, following, torch.cat([kept, kept + conv.out_channels]), data)
    else:
        units, sets, x = modules[place][0].out_channels, len(modules[place]), _features(model, data)
        own = (model.width - new.width) // (units - width) * units
        x = x[:, -own:].view(len(x), sets, 1 + isinstance(layer, schema.Graded), units, -1).transpose(2, 3).flatten(3)
        for conv, kept in zip(modules[place], needed(x, scores[: len(x)], width).cpu(), strict=True):
            changes[conv] = _rows(conv, kept, units)
    state = model.network.state_dict()
    for name, module in model.network.named_modules():
        state |= {f"{name}.{key}": tensor for key, tensor in changes.get(module, {}).items()}
    new.network.load_state_dict(state)
    return new


def _rows(module: nn.Module, kept: Tensor, count: int) -> dict[str, Tensor]:
    """Its state for those `kept` of `count` equal runs of rows."""
    state = module.state_dict()
    return {key: own.unflatten(0, (count, -1))[kept].flatten(0, 1) for key, own in state.items() if own.ndim}


def _features(model: Model, data: Dataset) -> Tensor:
    return model.all_features(data.subset(np.arange(min(len(data), max(256, MOST_VALUES // model.width)))))


def _groups(model: Model, tally: Any, width: int, data: Dataset, scores: Tensor) -> tuple[Tensor, int]:
    """Each band keeps as many, and odd groups, which see centred patches, stay odd."""
    assert isinstance(tally, WinTally)
    x, bands, count = _features(model, data), len(tally.bands), len(tally.mixes)
    x = x.view(len(x), bands, count // bands // GROUPS, -1, GROUPS // 2, 2).permute(0, 1, 5, 2, 4, 3)
    pairs = needed(x.flatten(3, 4).flatten(1, 2), scores[: len(x)], width // 2).cpu().view(bands, 2, -1)
    return (2 * pairs.mT + torch.arange(2) + torch.arange(0, count, count // bands)[:, None, None]).flatten(), count


def _patches(model: Model, whitening: Whitening, data: Dataset, most: int) -> tuple[Tensor, Tensor]:
    """Some of the patches that it sees, and its outputs for them."""
    found: list[Tensor] = []
    samples, random = min(len(data), PATCH_SAMPLES), torch.Generator().manual_seed(model.seed)

    def keep(_: nn.Module, inputs: tuple[Tensor]) -> None:
        z = reference.patches(inputs[0], whitening.window).reshape(-1, whitening.weight[0].numel())
        found.append(z[torch.randperm(len(z), generator=random)[: math.ceil(most * len(inputs[0]) / samples)]])

    with whitening.register_forward_pre_hook(keep):
        for part in model.batches(samples):
            model.views_of(data.samples[part], mirror=False)
    z = torch.cat(found)
    return z, torch.addmm(whitening.bias, z, whitening.weight.flatten(1).T)


def _mended(model: Model, module: Any, channels: Tensor, data: Dataset) -> dict[str, Tensor]:
    """For those of its input `channels` alone. A whitening gives its old outputs as nearly as least squares can."""
    if not isinstance(module, Whitening):
        return {"weight": F.normalize(module.filters[:, channels])}
    z, targets = (values.cpu().double() for values in _patches(model, module, data, MOST_PATCHES))
    z = z.view(len(z), module.in_channels, -1)[:, channels].flatten(1)
    gram = (centred := z - z.mean(0)).T @ centred
    gram.diagonal().add_(DAMPING * gram.diagonal().mean() + 1e-30)
    weight = torch.linalg.solve(gram, centred.T @ targets)
    bias = targets.mean(0) - z.mean(0) @ weight
    return {"weight": weight.T.reshape(-1, len(channels), *module.window.size).float(), "bias": bias.float()}
