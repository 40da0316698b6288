"""The run folder: weights in safetensors, and everything else in JSON. docs/runs.md describes the format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
import safetensors.torch
from safetensors import SafetensorError

from plastica.errors import InputError
from plastica.files import staged
from plastica.recipes.schema import Recipe
from plastica.training.model import Model

FORMAT = 1
MANIFEST, WEIGHTS = "run.json", "weights.safetensors"
PICTURES = ("filters.png", "wins.png", "errors.png")


@contextmanager
def new_run(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `path` if the block succeeds. Only an earlier run is ever replaced."""
    _check_vacant(path, overwrite)
    with staged(path, replace_folder=overwrite) as folder:
        folder.mkdir()
        yield folder
        _check_vacant(path, overwrite)


def _check_vacant(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise InputError(f"{path}: it is a file; name a new folder for the run")
    if path.resolve() == Path.cwd():
        raise InputError(f"{path}: it is the current folder; name a new folder for the run")
    names = {entry.name for entry in path.iterdir()} if path.exists() else set()
    if others := sorted(
        names - {MANIFEST, WEIGHTS, *PICTURES, ".DS_Store", "Thumbs.db"} if MANIFEST in names else names
    ):
        raise InputError(f"{path}: it holds {others[0]}, which is no part of a run; name a new or empty folder")
    if names and not overwrite:
        raise InputError(f"{path}: it already holds a run; name another folder, or replace it with --overwrite")


def write(model: Model, folder: Path) -> None:
    manifest = {
        "format": FORMAT,
        "versions": {name: version(name) for name in ("plastica", "torch")},
        "recipe": model.recipe.model_dump(),
        "seed": model.seed,
        "shape": model.inputs.shape,
        "classes": model.classes.tolist(),
        "mirrored": model.mirrored,
        "layout": model.layout,
        "notes": model.notes,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(tensors))


def read(path: Path) -> Model:
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path}: it is not a run folder; give the folder that `plastica fit -o` made")
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if (written := manifest["format"]) <= FORMAT:
            recipe = Recipe.model_validate(manifest["recipe"])
            model = Model(recipe, tuple(manifest["shape"]), np.array(manifest["classes"]), manifest["seed"])
            model.mirrored, model.layout, model.notes = manifest["mirrored"], manifest["layout"], manifest["notes"]
            model.load_state_dict(safetensors.torch.load_file(path / WEIGHTS))
            return model
    except (ValueError, KeyError, TypeError, RuntimeError, FileNotFoundError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: the run is damaged ({cause}); copy it again, or fit it again") from error
    raise InputError(f"{path}: it has format {written}, and this release reads up to {FORMAT}; upgrade plastica")
