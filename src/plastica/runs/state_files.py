"""Nested dictionaries and lists of tensors, such as a checkpoint, as one safetensors file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from plastica.errors import InputError
from plastica.files import staged


def write_state(path: Path, state: dict[str, Any]) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray):
            tensor = torch.as_tensor(value).detach().cpu().contiguous()
            whole = tensor.nbytes == tensor.untyped_storage().nbytes()
            tensors[name := str(len(tensors))] = tensor if whole else tensor.clone()
            return {"tensor": name}
        if isinstance(value, dict):
            return {"pairs": [[key, outline(item)] for key, item in value.items()]}
        return list(map(outline, value)) if isinstance(value, list | tuple) else value

    metadata = {"outline": json.dumps(outline(state))}
    with staged(path) as new:
        try:
            safetensors.torch.save_file(tensors, new, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(None, str(error), str(path)) from error


def read_state(path: Path, device: torch.device | str = "cpu") -> dict[str, Any]:
    def filled(value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(filled, value)) if isinstance(value, list) else value
        if "tensor" in value:
            return file.get_tensor(value["tensor"]).to(device, copy=True)
        return {key: filled(item) for key, item in value["pairs"]}

    try:
        with safetensors.safe_open(path, "pt") as file:
            return filled(json.loads(file.metadata()["outline"]))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path}: it is damaged ({error}); delete it, and try again") from error
