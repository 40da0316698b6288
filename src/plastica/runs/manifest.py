"""Everything about a model but its weights, as JSON."""

import json
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
from safetensors import SafetensorError
from torch import Tensor

from plastica.errors import InputError
from plastica.model import Model
from plastica.model.familiarity import Familiarity
from plastica.model.history import History
from plastica.recipes.schema import Recipe
from plastica.serialization import describe, rebuild
from plastica.tasks import TASKS

FORMAT = 4


def dumps(model: Model, history: bool = True) -> str:
    """Return the manifest. It describes the layers only where the recipe would not build them."""
    manifest = {
        "format": FORMAT,
        "versions": {name: version(name) for name in ("plastica", "torch", "numba", "numpy", "pillow")},
        "recipe": model.recipe.model_dump(),
        "seed": model.seed,
        "shape": model.inputs.shape,
        "dtype": model.inputs.dtype,
        "headings": model.inputs.headings,
        "sampling_rate": model.inputs.sampling_rate,
        "familiarity": len(model.familiarity.radii) if model.familiarity else 0,
        "task": model.task.name,
        "classes": model.classes.tolist(),
        "mirrored": model.mirrored,
        "layout": model.layout,
        "notes": model.history.model_dump(exclude_defaults=True) if history else {},
    }
    network = {} if model.follows_recipe else {"network": describe(model.network)}
    return json.dumps(manifest | network, indent=1 if history else None, default=_refuse)


def _refuse(value: Any) -> None:
    raise InputError(
        f"the model holds {value!r:.80}, and a run stores no code; use a module or a constraint class in place of a "
        "function, and remove any hooks"
    )


def loads[Kind: Model](
    text: str | bytes, weights: Callable[[], dict[str, Tensor]] | None, source: object, kind: type[Kind]
) -> Kind:
    """Return the model of a manifest of any released format, with the `weights` if there are any."""
    try:
        manifest = rebuild(found) if (found := json.loads(text))["format"] <= FORMAT else None
        if manifest:
            manifest["recipe"]["input"].setdefault("resize", "crop")
            recipe = Recipe.model_validate(manifest["recipe"])
            task = TASKS[manifest.get("task", "classification")](np.array(manifest["classes"]))
            model = kind(recipe, tuple(manifest["shape"]), task, manifest["seed"], manifest.get("network"))
            model.mirrored, model.layout = manifest["mirrored"], manifest["layout"]
            model.history = History(**manifest["notes"])
            model.familiarity = Familiarity(model.width, count) if (count := manifest.get("familiarity")) else None
            if weights:
                model.load_state_dict(weights())
            model.inputs.dtype = manifest.get("dtype") or _format_1_dtype(model)
            model.inputs.headings = tuple(manifest.get("headings") or ()) or None
            model.inputs.sampling_rate = manifest.get("sampling_rate")
            return model
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError, FileNotFoundError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source}: the run is damaged ({cause}); copy it again, or fit it again") from error
    raise InputError(
        f"{source}: it has format {found['format']}, and this release reads up to {FORMAT}; upgrade plastica"
    )


def _format_1_dtype(model: Model) -> str:
    """Return the type of the training pictures, which format 1 did not store, from their peak and their spread."""
    inputs, peak = model.inputs, float(model.inputs.peak)
    # A few saturated pixels give 12-bit data the peak of 8-bit data, but not its spread.
    for dtype, least_deviation in (np.uint8, 0.05), (np.uint16, 0):
        levels = peak * np.iinfo(dtype).max
        if abs(levels - round(levels)) < 2e-7 * levels + 1e-9 and inputs.deviation.max() > least_deviation:
            return inputs.stored_type(np.dtype(dtype))
    return "float32"
