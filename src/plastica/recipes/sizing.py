"""Fits a self-sizing recipe, written for 32×32 colour pictures, to the data. docs/recipes.md lists the rules.

A run stores the result, so these rules can change without changing any saved run.
"""

import math

from plastica.errors import InputError
from plastica.kernels.bank import GROUPS, TALLIES, TAPS, UNITS
from plastica.recipes.layers import AnyLayer, Graded, Pretrained, Pyramid, Smooth, Spectrogram, Tally, Tap, Whiten
from plastica.recipes.schema import Recipe
from plastica.settings import NONE

WRITTEN_FOR_CELLS = 32 * 32
COMPONENT_SHARE = 0.75
"""A whitening keeps at most this share of its patch's dimensions. The rest is mostly noise, which it would amplify."""
UNITS_PER_SAMPLE = 16
FEW_SAMPLES, SPARSE_THRESHOLD = 2000, 0.5
"""With so few, width is cheap, and sparser features let a linear readout tell neighbours apart."""
VALUES_PER_BATCH = {1: 2**21, 2: 2**21, 3: 2**18}
"""By the number of axes. A volume's patches are large, and it has plenty of them."""
PICTURE_VALUES_PER_BATCH = 2**23
SPREAD = 96
"""Constrained filters get their input spread over at least this many channels."""
TALLIES_BY_SAMPLES, MIN_TALLIES, MAX_TALLIES = 6e7, 4608, 50_000
FRAME_SECONDS = 0.032
UNIT_STEP = 32
"""Units come in multiples of this, which the kernels take at once."""


def sized(recipe: Recipe, shape: tuple[int, ...], samples: int | None) -> Recipe:
    """Return the recipe with fixed sizes, for `samples` samples of `shape`."""
    if not 2 <= len(shape) <= 4 or min(shape) < 1:
        raise InputError(f"samples cannot have the shape {shape}; give channels first, then 1, 2 or 3 sizes")
    first = recipe.layers[0] if recipe.layers else None
    if isinstance(first, Tally | Spectrogram) and len(shape) != 2:
        raise InputError(f"this recipe is for signals, and the samples have the shape {shape}; use the default recipe")
    if isinstance(first, Pretrained | Pyramid):
        batch = min(recipe.learning.batch, max(1, PICTURE_VALUES_PER_BATCH // math.prod(shape)))
        pinned = [layer.pinned() if isinstance(layer, Pretrained) else layer for layer in recipe.layers]
        recipe = recipe.model_copy(
            update={"layers": pinned, "learning": recipe.learning.model_copy(update={"batch": batch})}
        )
    if not recipe.self_sizing:
        return recipe
    if isinstance(first, Tally):
        tally = _tally(first, shape, samples, (first.constraint or recipe.constraint) != NONE)
        return recipe.model_copy(update={"layers": [tally], "self_sizing": False})
    if isinstance(first, Spectrogram):
        first = _spectrogram(first, shape[1], recipe.input.rate)
        rest = sized(
            recipe.model_copy(update={"layers": recipe.layers[1:]}), (shape[0], first.bands, first.frames), samples
        )
        return rest.model_copy(update={"layers": [first, *rest.layers]})
    channels, grid = shape[0], [recipe.input.crop or side for side in shape[1:]]
    layers: list[AnyLayer] = []
    if (shrink := recipe.input.longest_side ** max(1, 2 / len(grid)) / max(grid)) < 1:
        grid = [max(1, round(side * shrink)) for side in grid]
        layers.append(Smooth(type="smooth", grid=grid))
    batch = min(recipe.learning.batch, max(4, VALUES_PER_BATCH[len(grid)] // (channels * math.prod(grid))))
    zoom, richness = (math.prod(grid) / WRITTEN_FOR_CELLS) ** 0.25, 1.0
    for place, layer in enumerate(recipe.layers):
        changes: dict[str, object] = {}
        if isinstance(layer, Whiten):
            kernel = _per_axis(layer.kernel, grid) if place else _per_axis(layer.kernel, grid, zoom, least=3)
            wanted = layer.components or channels * math.prod(kernel)
            channels = min(wanted, math.ceil(COMPONENT_SHARE * channels * math.prod(kernel)))
            richness = richness if place else channels / wanted
            grid = [
                (side - size + (size - 1) // 2 * 2 * layer.padded) // layer.stride + 1
                for side, size in zip(grid, kernel, strict=True)
            ]
            changes = {"kernel": kernel, "components": channels}
            following = recipe.layers[place + 1 : place + 2]
            if any(isinstance(each, Graded) and (each.constraint or recipe.constraint) != NONE for each in following):
                changes["outputs"] = layer.outputs or max(channels, SPREAD)
        elif isinstance(layer, Tap):
            changes = {"grid": _per_axis(layer.grid, grid)}
        elif isinstance(layer, Graded):
            grid, units = _per_axis(layer.grid, grid), float(layer.units)
            if layer is recipe.layers[-1]:
                if samples and samples <= FEW_SAMPLES:
                    richness, changes = 1, {"threshold": max(layer.threshold, SPARSE_THRESHOLD)}
                units *= richness * (min(1, layer.grid**2 / math.prod(grid)) if isinstance(layer.grid, int) else 1)
            units = min(units, UNITS_PER_SAMPLE * (samples or math.inf))
            channels = 2 * min(layer.units, UNIT_STEP * math.ceil(units / UNIT_STEP))
            changes |= {"grid": grid, "units": channels // 2}
        layers.append(layer.model_copy(update=changes))
    learning = recipe.learning.model_copy(update={"batch": batch})
    return recipe.model_copy(update={"layers": layers, "learning": learning, "self_sizing": False})


def _tally(layer: Tally, shape: tuple[int, ...], samples: int | None, constrained: bool) -> Tally:
    """Size a tally layer. Many samples get fewer features, since the readout's work grows with their square."""
    most = min(MAX_TALLIES, max(MIN_TALLIES, TALLIES_BY_SAMPLES / (samples or math.inf)))
    dilations = layer.dilations_for(shape[1])
    groups, segments = layer.groups * min(2, shape[0]), min(layer.segments, shape[1])
    while 2 * len(dilations) * groups * TALLIES * UNITS * (1 + segments * (segments > 1)) > most:
        if groups > GROUPS:
            groups -= GROUPS
        elif segments > 1:
            segments = 1
        else:
            dilations = dilations[::2]
    changes = {"dilations": dilations, "groups": groups, "segments": segments}
    return layer.model_copy(update=changes | ({"subspace": TAPS} if constrained else {}))


def _spectrogram(layer: Spectrogram, length: int, rate: int | None) -> Spectrogram:
    size = FRAME_SECONDS * rate if rate else length / layer.frames
    return layer.model_copy(update={"size": layer.size or 2 ** min(12, max(3, round(math.log2(size))))})


def _per_axis(side: int | list[int], grid: list[int], zoom: float = 1, least: int = 1) -> list[int]:
    """Return the sizes, within `grid`, of a box with as many cells as a square of that `side`, or a list as it is."""
    if isinstance(side, list):
        if len(side) != len(grid):
            raise InputError(f"the recipe gives the sizes {side} for samples of {len(grid)} axes; give one number")
        return side
    return [min(cells, max(min(least, side), round((side * zoom) ** (2 / len(grid))))) for cells in grid]
