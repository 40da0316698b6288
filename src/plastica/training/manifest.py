"""Everything about a model but its weights, as JSON. docs/runs.md describes the format."""

import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from torch import Tensor

from plastica.errors import InputError
from plastica.recipes.schema import Recipe
from plastica.training.model import Model

FORMAT = 3


def describe(model: Model) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "versions": {name: version(name) for name in ("plastica", "torch", "numba", "numpy", "pillow")},
        "recipe": model.recipe.model_dump(),
        "seed": model.seed,
        "shape": model.inputs.shape,
        "dtype": model.inputs.dtype,
        "task": model.task,
        "classes": model.classes.tolist(),
        "mirrored": model.mirrored,
        "layout": model.layout,
        "notes": model.notes,
    }


def restore[Kind: Model](
    text: str | bytes,
    weights: Callable[[], dict[str, Tensor]] | None,
    source: Path,
    kind: type[Kind] = Model,  # type: ignore[assignment]
) -> Kind:
    try:
        manifest = json.loads(text)
        if (written := manifest["format"]) <= FORMAT:
            recipe = Recipe.model_validate(manifest["recipe"])
            model = kind(
                recipe,
                tuple(manifest["shape"]),
                np.array(manifest["classes"]),
                manifest["seed"],
                manifest.get("task", "classification"),
            )
            model.mirrored, model.layout, model.notes = manifest["mirrored"], manifest["layout"], manifest["notes"]
            if weights:
                model.load_state_dict(weights())
            # Format 1 did not say; there, pictures that reach at most 1 nearly always had 8 bits.
            model.inputs.dtype = manifest.get("dtype") or model.inputs.stored_type(np.dtype(np.uint8))
            return model
    except (ValueError, KeyError, TypeError, RuntimeError, FileNotFoundError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source}: the run is damaged ({cause}); copy it again, or fit it again") from error
    raise InputError(f"{source}: it has format {written}, and this release reads up to {FORMAT}; upgrade plastica")
