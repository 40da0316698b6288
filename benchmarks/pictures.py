"""Real pictures at their own size: accuracy beside pretrained models, unfamiliar samples, and evidence maps.

    python benchmarks/pictures.py FOLDER... [--threshold NAME] [--masks FOLDER MASKS] [--cache FOLDER]

Each FOLDER has class folders. The figures are balanced accuracies over five folds. Features learn from a fold's
training pictures alone. The readout, which is the product's own for every method, gets all their labels; or in two
draws 10 labels a class. `--threshold` makes that set black and white first.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from few_labels import draw
from fitting import fit
from PIL import Image
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from timing import machine

from plastica import data
from plastica.analysis.evidence import evidence
from plastica.api.fitting import Options, new_model
from plastica.data.job import Job
from plastica.data.pixels import resized
from plastica.model.cache import FeatureCache
from plastica.model.preprocessing import target_for
from plastica.recipes import catalogue
from plastica.training.context import Context
from plastica.training.stages import ACCUMULATE, SOLVE, run_stages

RECIPE = catalogue.load("pictures")
PRETRAINED = {"DINOv2-small": "facebook/dinov2-small", "ResNet-50": "microsoft/resnet-50"}
LABELS = "10 labels", "80 %"


def read(folder, threshold=False):
    found = data.read(folder, target_for(RECIPE.input))
    return replace(found, samples=(found.samples[:][:, :1] > 127) * np.uint8(255) if threshold else found.samples[:])


def alone(name):
    return catalogue.load("with-pretrained", {"layers": [{"type": "pretrained", "model": name}]})


def pretrained_features(name, pictures, cache):
    if not (file := cache / f"{name.replace('/', '-')}-{pictures.fingerprint()['values']}.npy").exists():
        np.save(file, fit(alone(name), None, unlabelled=pictures).model.features(pictures).numpy())
    return torch.from_numpy(np.load(file))


def readouts(recipe, features, pictures, train, test, fold):
    """Yield each kind of labels, the model and its outputs for `test`, from `features` that were computed once."""
    model = new_model(recipe, Job(train, None, None, {}, {}), Options())
    model.inputs.fit([pictures.subset(np.arange(4))])
    (cache := FeatureCache()).store(pictures.digests, [features])
    cases = [(LABELS[1], train, None)]
    for few in (draw(train.labels, 10, 2 * fold + seed) for seed in range(2)):
        cases.append((LABELS[0], train.subset(few), replace(train.subset(~few), labels=None)))
    for kind, labelled, unlabelled in cases:
        with model.caching(cache):
            run_stages([ACCUMULATE, SOLVE], model, Context(labelled, unlabelled))
            yield kind, model, model.outputs_and_novelty(test)


def strangers(pictures, sets):
    """Noise, and four pictures of every other set, in this set's shape."""
    channels, *size = pictures.shape
    others = [each for other in sets if other is not pictures for each in other.samples[:: len(other) // 4][:4]]
    others = [resized(each, tuple(size), True) for each in others]
    others = [each if len(each) == channels else each.mean(0, keepdims=True).repeat(channels, 0) for each in others]
    noise = np.random.default_rng(0).integers(256, size=(4, *pictures.shape))
    return {
        name: data.Dataset(np.array(x, np.uint8)) for name, x in (("noise", noise), ("other sets", others)) if len(x)
    }


def measure(pictures, sets, cache):
    """Return the accuracies by method and labels, and the shares marked unfamiliar by labels and kind of picture."""
    frozen = {name: pretrained_features(hub_name, pictures, cache) for name, hub_name in PRETRAINED.items()}
    accuracies, marked, outside = defaultdict(list), defaultdict(list), strangers(pictures, sets)
    for fold, rows in enumerate(
        StratifiedKFold(5, shuffle=True, random_state=0).split(pictures.labels, pictures.labels)
    ):
        train, test = map(pictures.subset, rows)
        learned, random = (
            fit(catalogue.load("pictures", changes), None, unlabelled=replace(train, labels=None), seed=fold).model
            for changes in ([], ["learning.steps=0"])
        )
        ours, odd = learned.features(pictures), {name: learned.features(x) for name, x in outside.items()}
        methods = {"plastica": (RECIPE, ours), "random filters": (RECIPE, random.features(pictures))}
        methods |= {name: (alone(PRETRAINED[name]), x) for name, x in frozen.items()}
        methods["with-pretrained"] = catalogue.load("with-pretrained"), torch.cat([frozen["DINOv2-small"], ours], 1)
        for method, (recipe, features) in methods.items():
            for kind, model, outputs in readouts(recipe, features, pictures, train, test, fold):
                right = model.classes[outputs[:, :-1].argmax(1)] == test.labels
                accuracies[method, kind].append(np.mean([right[test.labels == name].mean() for name in model.classes]))
                if method == "plastica":
                    marked[kind, "held out"].append(np.mean(outputs[:, -1] > 1))
                    for name, x in odd.items():
                        marked[kind, name].append(np.mean(model.familiarity(x).numpy() > 1))
    return {key: 100 * np.mean(values) for key, values in (accuracies | marked).items()}


def score_maps(folder, masks):
    """Fit on every other picture, and compare the maps of the rest with their masks."""
    pictures, files, areas, hits = read(folder), {file.stem: file for file in masks.rglob("*.png")}, [], []
    model, test = (
        fit(RECIPE, pictures.subset(np.arange(0, len(pictures), 2))).model,
        pictures.subset(np.arange(1, len(pictures), 2)),
    )
    for name, found in zip(test.names, np.concatenate([maps for _, maps, _ in evidence(model, test)]), strict=True):
        if (file := files.get(Path(name).stem)) and (
            mask := np.array(Image.open(file).convert("L").resize(found.shape[::-1])) > 127
        ).any():
            areas.append(roc_auc_score(mask[::2, ::2].ravel(), found[::2, ::2].ravel()))
            hits.append(np.hypot(*(np.argwhere(mask) - np.unravel_index(found.argmax(), found.shape)).T).min() <= 15)
    print(f"maps of {len(areas)} flaws: pixel AUC {np.mean(areas):.3f}; {np.mean(hits):.0%} peak within 15 pixels")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--threshold")
    parser.add_argument("--masks", nargs=2, type=Path)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.mkdtemp()))
    options = parser.parse_args()
    print(machine(), "\n" + " / ".join(LABELS))
    sets = {folder.name: read(folder, folder.name == options.threshold) for folder in options.folders}
    results = []
    for name, pictures in sets.items():
        results.append(measure(pictures, list(sets.values()), options.cache))
        show(name, results[-1])
    if results:
        show("mean", {key: np.mean([result[key] for result in results]) for key in results[0]})
    if options.masks:
        score_maps(*options.masks)


def show(name, result):
    for row in dict.fromkeys(key[key[0] in LABELS] for key in result):
        cells = (result.get((row, kind), result.get((kind, row))) for kind in LABELS)
        print(f"| {name} | {row} |", " / ".join(f"{cell:.1f}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
