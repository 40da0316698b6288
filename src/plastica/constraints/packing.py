"""Safetensors files that hold few-level weights as packed integer codes. docs/export.md describes the layout."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from plastica.constraints.base import Codes
from plastica.constraints.layers import constrained_weights
from plastica.errors import InputError
from plastica.files import staged

FORMAT = 1


@torch.no_grad()
def coded_weights(model: nn.Module) -> Iterator[tuple[str, list[Codes]]]:
    """Yield the name of each weight that has integer codes, and its blocks along the first axis as it is stored."""
    for prefix, layer in model.named_modules(remove_duplicate=False):
        for name, constrained in constrained_weights(layer).items():
            w = getattr(layer, name)
            if blocks := constrained.constraint.codes(constrained.units_first(w)):
                stored = [block._replace(codes=constrained.stored_layout(block.codes, w).cpu()) for block in blocks]
                yield f"{prefix}.{name}".removeprefix("."), stored


def save_packed(model: nn.Module, file: str | os.PathLike[str], metadata: dict[str, str] | None = None) -> None:
    """Write a model's state to a safetensors file, with a binary weight in one bit, a ternary one in two, and so on.

    Parameters
    ----------
    model : torch.nn.Module
        The constrained model. Weights that are not quantised stay float.
    file : str or path
        The file to write.
    metadata : dict of str to str, optional
        Entries to add to the file's header.

    Examples
    --------
    >>> constraints.save_packed(plastica.constrain(nn.Linear(8, 4), constraints.Binary()), "binary.safetensors")
    """
    state, layout = dict(model.state_dict()), {}
    for name, blocks in coded_weights(model):
        dtype = state.pop(name).dtype
        layout[name] = [_describe(block) for block in blocks]
        for i, block in enumerate(blocks):
            state[f"{name}.codes.{i}"] = _pack_bits(block.codes, layout[name][i]["bits"])
            state[f"{name}.scale.{i}"] = torch.tensor(block.scale, dtype=dtype)
    tensors = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
    header = {"packing": json.dumps({"format": FORMAT, "weights": layout})} | (metadata or {})
    with staged(Path(file)) as new:
        new.write_bytes(safetensors.torch.save(tensors, header))


def load_packed(file: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Read a packed file, and return the exact state dictionary for the plain or the constrained model.

    Parameters
    ----------
    file : str or path
        A file from `save_packed` or `plastica export`.

    Examples
    --------
    >>> constraints.save_packed(plastica.constrain(nn.Linear(8, 4), constraints.Binary()), "binary.safetensors")
    >>> nn.Linear(8, 4).load_state_dict(constraints.load_packed("binary.safetensors"))
    <All keys matched successfully>
    """
    try:
        with safetensors.safe_open(file, "pt") as opened:
            packing, state = json.loads((opened.metadata() or {})["packing"]), safetensors.torch.load_file(file)
        if packing["format"] <= FORMAT:
            for name, blocks in packing["weights"].items():
                parts = [(state.pop(f"{name}.codes.{i}"), state.pop(f"{name}.scale.{i}")) for i in range(len(blocks))]
                state[name] = torch.cat(
                    [_unpack_weights(*part, **block) for part, block in zip(parts, blocks, strict=True)]
                )
            return state
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file}: it is damaged, or no packed export ({error}); export it again") from error
    raise InputError(f"{file}: it has format {packing['format']}, and this release reads {FORMAT}; upgrade plastica")


def _describe(block: Codes) -> dict[str, Any]:
    bits = (block.levels - 1).bit_length()
    return {"shape": list(block.codes.shape), "bits": bits, "lowest": block.lowest, "stride": block.stride}


def _pack_bits(codes: Tensor, bits: int) -> Tensor:
    digits = np.unpackbits(codes.numpy().astype("<u2").reshape(-1, 1).view(np.uint8), 1, bits, bitorder="little")
    return torch.from_numpy(np.packbits(digits, bitorder="little"))


def _unpack_weights(packed: Tensor, scale: Tensor, shape: list[int], bits: int, lowest: int, stride: int) -> Tensor:
    digits = np.unpackbits(packed.numpy(), bitorder="little")[: math.prod(shape) * bits].reshape(*shape, bits)
    codes = digits @ 2 ** np.arange(bits, dtype=np.int32)
    return (torch.from_numpy(lowest + stride * codes) * scale.double()).to(scale.dtype)
