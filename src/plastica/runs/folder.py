"""Writes and reads a run's own files: weights in safetensors, and everything else in JSON."""

from pathlib import Path

import safetensors.torch
import torch

from plastica import distributed, kernels
from plastica.errors import InputError
from plastica.model import Model
from plastica.runs import manifest

MANIFEST, WEIGHTS, SUMS, UNFINISHED = "run.json", "weights.safetensors", "sums.safetensors", "unfinished"
PICTURES = ("filters.png", "wins.png", "errors.png")
REPORT, LABEL_NEXT = "report.html", "label-next.csv"
FILES = (MANIFEST, WEIGHTS, SUMS, REPORT, LABEL_NEXT, *PICTURES)


def write(model: Model, folder: Path) -> None:
    """Write the model, and refuse one that would come back different."""
    (folder / MANIFEST).write_text(manifest.dumps(model) + "\n", encoding="utf-8")
    tensors = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in model.state_dict().items()
    }
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(tensors))
    check_copy(model, read(folder))


def check_copy(model: Model, copy: Model) -> None:
    """Refuse a reloaded `copy` whose features differ from the model's."""
    with distributed.single_process():
        ours, theirs = (
            kernels.dense(each.views(model.inputs.noise(1), False)[0]) for each in (model, copy.to(model.device))
        )
    if ours.shape != theirs.shape or ours.shape[1] != model.width or (ours - theirs).norm() > 0.02 * ours.norm():
        raise InputError(
            "the network has been changed in a way that saving would not keep; "
            "call fit(X, y, features=estimator), then save that"
        )


def read(path: Path) -> Model:
    if not (path / MANIFEST).is_file():
        if (path / UNFINISHED).is_dir():
            raise InputError(f"{path}: its fit has not finished; wait for it, or repeat its command with --resume")
        raise InputError(f"{path}: it is not a run folder; give the folder that `plastica fit -o` made")
    return manifest.loads(
        (path / MANIFEST).read_bytes(), lambda: safetensors.torch.load_file(path / WEIGHTS), path, Model
    )
