"""Every command and public call, cold and warm, on 1, 100 and 100,000 samples.

    python benchmarks/interfaces.py PHOTOGRAPHS [commands] [calls] [--many N]

The samples are 21×27 pixels of 5 channels in up to 300 classes, cut from PHOTOGRAPHS, and the recipe is `fast`. A cold
command starts with an empty kernel cache, which the commands then share. A cold call is its first in the process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import machine, seconds

import plastica
from plastica import CompetitiveClassifier, CompetitiveFeatures, CompetitiveRegressor, constraints


def samples(photograph, count):
    """Each class is a place in the photograph, seen with a little shift and noise."""
    random, whole = np.random.default_rng(count), np.asarray(Image.open(photograph).convert("RGB").resize((300, 300)))
    views = np.lib.stride_tricks.sliding_window_view(np.dstack([whole, 255 - whole[..., :2]]) // 2, (21, 27), (0, 1))
    labels = np.arange(count) % min(300, max(1, count // 10))
    x = views[labels // 18 * 15 + random.integers(4, size=count), labels % 18 * 15 + random.integers(4, size=count)]
    return x + random.integers(16, size=x.shape, dtype=np.uint8), labels


def commands(photograph, many, scratch):
    cache = scratch / "cache"

    def timed(*arguments):
        started, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=scratch, env=environment, capture_output=True, check=True
        )
        return time.perf_counter() - started

    def row(line, repeats=1, cold=True):
        first = f"{timed('-m', 'plastica', *line.split()):.1f}" if cold else ""
        compiled = len(list(cache.rglob("*.nbc")))
        warm = np.median([timed("-m", "plastica", *line.split()) for _ in range(repeats)])
        again = len(list(cache.rglob("*.nbc"))) - compiled
        print(f"| `{line}` | {first} | {warm:.2f} | {warm / torch_seconds:.2f} | {again} |", flush=True)

    for count in 1, 100, many:
        np.savez(scratch / f"{count}.npz", **dict(zip("xy", samples(photograph, count), strict=True)))
    Image.open(photograph).convert("L").save(scratch / "picture.jpg")
    torch_seconds = np.median([timed("-c", "import torch") for _ in range(5)])
    print(f"import torch: {torch_seconds:.2f} s\n| command | cold (s) | warm | ÷ import torch | compiled when warm |")
    row("--help", 5)
    row("recipes", 3)
    row("demo -o demo --overwrite")
    row("predict demo picture.jpg", 5)
    for count in 100, many:
        row(f"inspect {count}.npz --recipe fast", cold=count < many)
        row(f"fit {count}.npz -o run{count} --recipe fast --overwrite", cold=count < many)
    for line in "evaluate run{0} {1}.npz", "predict run{0} {1}.npz", "embed run{0} {1}.npz -o x.npy":
        for count in 1, 100, many:
            row(line.format(many, count), cold=count == 1)
    row("export run100 -o run.safetensors")
    row("export run100 -o run.onnx")
    row("prune run100 --overwrite")
    row("robustness run100 100.npz --queries 100")


def calls(photograph, many, scratch):
    print("| call | samples | cold (s) | warm |")

    def row(name, count, call):
        started = time.perf_counter()
        result = call()
        cold = time.perf_counter() - started
        times = f" | {cold:.2f}" if count == many else f"{cold:.3f} | {seconds(call, 3):.4f}"
        print(f"| {name} | {count} | {times} |", flush=True)
        return result

    for count in 100, many:
        X, y = samples(photograph, count)
        classifier = row("CompetitiveClassifier.fit", count, lambda: CompetitiveClassifier("fast").fit(X, y))
        features = row("CompetitiveFeatures.fit", count, lambda: CompetitiveFeatures("fast").fit(X))
        row("CompetitiveRegressor.fit", count, lambda: CompetitiveRegressor("fast").fit(X, y))
    for count in 1, 100, many:
        row("predict", count, lambda: classifier.predict(X[:count]))
        row("transform", count, lambda: features.transform(X[:count]))
    few = samples(photograph, 100)
    row("fit(features=)", 100, lambda: CompetitiveClassifier().fit(*few, features=features))
    row("partial_fit", 100, lambda: classifier.partial_fit(X[:100], y[:100]))
    row("save", 0, lambda: classifier.save(scratch / "run", overwrite=True))
    row("load", 0, lambda: plastica.load(scratch / "run"))
    network = row("network", 0, lambda: plastica.network("fast", X.shape[1:]))
    for count in 1, 100:
        batch = torch.from_numpy(X[:count]) / 64 - 1
        row("Network.fit", count, lambda: network.fit([batch]))
        row("Network.learn", count, lambda: network.learn(batch))
        row("Network call", count, lambda: network(batch))
    row("constrain", 0, lambda: plastica.constrain(torch.nn.Linear(1000, 300), constraints.Binary()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("parts", nargs="*", default=["commands", "calls"])
    parser.add_argument("--many", type=int, default=100_000)
    options = parser.parse_args()
    print(machine())
    for part in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            {"commands": commands, "calls": calls}[part](
                min(options.photographs.glob("*.JPEG")), options.many, Path(scratch)
            )


if __name__ == "__main__":
    main()
