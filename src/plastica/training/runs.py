"""The run folder: weights in safetensors, and everything else in JSON. docs/runs.md describes the format."""

import json
from pathlib import Path

import safetensors.torch

from plastica.errors import InputError
from plastica.training import manifest
from plastica.training.model import Model

MANIFEST, WEIGHTS, UNFINISHED = "run.json", "weights.safetensors", "unfinished"
PICTURES = ("filters.png", "wins.png", "errors.png")
REPORT, LABEL_NEXT = "report.html", "label-next.csv"
FILES = (MANIFEST, WEIGHTS, REPORT, LABEL_NEXT, *PICTURES)


def write(model: Model, folder: Path) -> None:
    (folder / MANIFEST).write_text(json.dumps(manifest.describe(model), indent=1) + "\n", encoding="utf-8")
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(tensors))


def read(path: Path) -> Model:
    if not (path / MANIFEST).is_file():
        if (path / UNFINISHED).is_dir():
            raise InputError(f"{path}: its fit has not finished; wait for it, or repeat its command with --resume")
        raise InputError(f"{path}: it is not a run folder; give the folder that `plastica fit -o` made")
    return manifest.restore((path / MANIFEST).read_bytes(), lambda: safetensors.torch.load_file(path / WEIGHTS), path)
