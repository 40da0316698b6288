"""The same model with one layer narrower, and what follows it refitted to compute nearly what it did."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plastica.data import Dataset
from plastica.data.storage import slices
from plastica.kernels import reference
from plastica.kernels.bank import GROUPS
from plastica.model import Model
from plastica.nn import Pyramid, Whitening, WinTally
from plastica.recipes import layers as tables
from plastica.recipes.schema import Recipe
from plastica.training.pruning.selection import select_units

MAX_ROWS, MAX_VALUES = 4096, 2**26
"""Of the features or patches by which units are chosen."""
PATCH_SAMPLES, MAX_PATCHES, CHOOSING_PATCHES = 256, 2**15, 2048
DAMPING = 1e-4


def width_key(recipe: Recipe, place: int) -> str | None:
    """Return the key of that layer's width, if it can be narrowed."""
    layer = recipe.layers[place]
    after = [other for other in recipe.layers[place + 1 :] if not isinstance(other, tables.Tap)]
    if isinstance(layer, tables.Tally):
        return "groups"
    if isinstance(layer, tables.Pyramid):
        return "units"
    if isinstance(layer, tables.Whiten):
        # A first whitening is the only view of the samples, and cheap.
        first = not any(isinstance(other, tables.Graded) for other in recipe.layers[:place])
        refittable = after and isinstance(after[0], tables.Whiten | tables.Graded)
        return "components" if refittable and layer.components and not (first or layer.outputs) else None
    if isinstance(layer, tables.Graded):
        return "units" if layer is recipe.layers[-1] or (after and isinstance(after[0], tables.Whiten)) else None
    last = all(isinstance(other, tables.MaxPool) for other in recipe.layers[place + 1 :])
    return "units" if isinstance(layer, tables.Competitive) and last and layer.groups == 1 else None


def with_widths(recipe: Recipe, widths: dict[int, int]) -> Recipe:
    layers = list(recipe.layers)
    for place, width in widths.items():
        layers[place] = layers[place].model_copy(update={str(width_key(recipe, place)): width})
    return recipe.model_copy(update={"layers": layers})


@torch.no_grad()
def narrowed(model: Model, place: int, width: int, data: Dataset, scores: Tensor) -> Model:
    """Return `model` with that layer narrower and a blank readout. `scores` are its own for `data`, in random order."""
    recipe = with_widths(model.recipe, {place: width})
    new = Model(recipe, model.inputs.shape, model.task, model.seed).to(model.device)
    new.inputs, new.mirrored, new.layout = model.inputs, model.mirrored, model.layout
    layer, modules = model.recipe.layers[place], model.learners_by_layer()
    following = next((each[0] for later, each in modules.items() if later > place), None)
    changes: dict[nn.Module, dict[str, Tensor]] = {}
    if isinstance(layer, tables.Pyramid):
        conv = next(module for module in model.network.modules() if isinstance(module, Pyramid)).second_conv
        x = _features(model, data)[:, -(model.width - new.width) // (layer.units - width) * layer.units :]
        kept = select_units(x.unflatten(1, (1, -1, layer.units)).mT, scores[: len(x)], width)[0].cpu()
        changes[conv] = _rows(conv, kept, layer.units)
    elif isinstance(layer, tables.Tally):
        tally = model.network[0]
        changes[tally] = _rows(tally, *_groups(model, tally, width, data, scores))
    elif isinstance(layer, tables.Whiten):
        changes[modules[place][0]] = _rows(modules[place][0], torch.arange(width), layer.components or 0)
        changes[following] = _refitted(model, following, torch.arange(width), data)  # type: ignore[index]
    elif following:
        (conv,), (z, targets) = modules[place], _patches(model, following, data, CHOOSING_PATCHES)
        x = z.view(len(z), 2, conv.out_channels, -1).transpose(1, 2).flatten(2)
        kept = select_units(x[:, None], targets, width)[0].cpu()
        changes[conv] = _rows(conv, kept, conv.out_channels)
        changes[following] = _refitted(model, following, torch.cat([kept, kept + conv.out_channels]), data)
    else:
        units, sets, x = modules[place][0].out_channels, len(modules[place]), _features(model, data)
        each = (model.width - new.width) // (units - width) * units
        x = x[:, -each:].view(len(x), sets, 1 + isinstance(layer, tables.Graded), units, -1).transpose(2, 3).flatten(3)
        for conv, kept in zip(modules[place], select_units(x, scores[: len(x)], width).cpu(), strict=True):
            changes[conv] = _rows(conv, kept, units)
    state = model.network.state_dict()
    for name, module in model.network.named_modules():
        state |= {f"{name}.{key}": tensor for key, tensor in changes.get(module, {}).items()}
    new.network.load_state_dict(state)
    return new


def _rows(module: nn.Module, kept: Tensor, count: int) -> dict[str, Tensor]:
    """Return a module's state for those `kept` of `count` equal runs of rows."""
    state = module.state_dict()
    return {key: each.unflatten(0, (count, -1))[kept].flatten(0, 1) for key, each in state.items() if each.ndim}


def _features(model: Model, data: Dataset) -> Tensor:
    return model.features(data.subset(np.arange(min(len(data), max(256, MAX_VALUES // model.width)))))


def _groups(model: Model, tally: Any, width: int, data: Dataset, scores: Tensor) -> tuple[Tensor, int]:
    """Choose a tally layer's groups. Each band keeps as many, and odd groups, which see centred patches, stay odd."""
    assert isinstance(tally, WinTally)
    x, bands, count = _features(model, data), len(tally.bands), len(tally.mixes)
    x = x.view(len(x), bands, count // bands // GROUPS, -1, GROUPS // 2, 2).permute(0, 1, 5, 2, 4, 3)
    pairs = select_units(x.flatten(3, 4).flatten(1, 2), scores[: len(x)], width // 2).cpu().view(bands, 2, -1)
    return (2 * pairs.mT + torch.arange(2) + torch.arange(0, count, count // bands)[:, None, None]).flatten(), count


def _patches(model: Model, whitening: Whitening, data: Dataset, most: int) -> tuple[Tensor, Tensor]:
    """Return some of the patches that a whitening sees, and its outputs for them."""
    found: list[Tensor] = []
    samples, random = min(len(data), PATCH_SAMPLES), torch.Generator().manual_seed(model.seed)

    def keep(_: nn.Module, inputs: tuple[Tensor]) -> None:
        z = reference.patches(inputs[0], whitening.window).reshape(-1, whitening.weight[0].numel())
        found.append(z[torch.randperm(len(z), generator=random)[: math.ceil(most * len(inputs[0]) / samples)]])

    with whitening.register_forward_pre_hook(keep):
        for part in slices(samples, model.batch):
            model.views(data.samples[part], mirror=False)
    z = torch.cat(found)
    return z, torch.addmm(whitening.bias, z, whitening.weight.flatten(1).T)


def _refitted(model: Model, module: Any, channels: Tensor, data: Dataset) -> dict[str, Tensor]:
    """Return a layer's state for those input `channels` alone. A whitening is fitted to its old outputs."""
    if not isinstance(module, Whitening):
        return {"weight": F.normalize(module.filters[:, channels])}
    z, targets = (values.cpu().double() for values in _patches(model, module, data, MAX_PATCHES))
    z = z.view(len(z), module.in_channels, -1)[:, channels].flatten(1)
    gram = (centred := z - z.mean(0)).T @ centred
    gram.diagonal().add_(DAMPING * gram.diagonal().mean() + 1e-30)
    weight = torch.linalg.solve(gram, centred.T @ targets)
    bias = targets.mean(0) - z.mean(0) @ weight
    return {"weight": weight.T.reshape(-1, len(channels), *module.window.size).float(), "bias": bias.float()}
