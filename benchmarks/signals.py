"""plastica beside aeon's MiniRocket and HYDRA classifiers, warm, on the same threads, in one run.

pip install aeon && python benchmarks/signals.py UCR_FOLDER [ucr] [bundled] [large] [huge] [--peer-seeds N]

UCR_FOLDER has a folder for each set. Every other one, in sorted order from the first, was used for tuning.
"""

import argparse
import multiprocessing
import resource
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from aeon import datasets
from aeon.classification.convolution_based import HydraClassifier, MiniRocketClassifier
from timing import machine

from plastica import CompetitiveClassifier
from plastica.data.signals import Ragged

THREADS = torch.get_num_threads()
METHODS = {
    "plastica": lambda seed: CompetitiveClassifier(layout="NCL", random_state=seed),
    "random filters": lambda seed: CompetitiveClassifier(
        layout="NCL", random_state=seed, settings={"learning.steps": 0}
    ),
    "MiniRocket": lambda seed: MiniRocketClassifier(n_jobs=THREADS, random_state=seed),
    "HYDRA": lambda seed: HydraClassifier(n_jobs=THREADS, random_state=seed),
}
PEERS = "MiniRocket", "HYDRA"


def trial(method, seed, X, y, X_test, y_test):
    """(accuracy, seconds). The peers get unequal lengths padded with zeros."""
    if method in PEERS and isinstance(X, list):
        X, X_test = np.split(np.nan_to_num(Ragged([*X, *X_test])[:]), [len(X)])
    started = time.perf_counter()
    guesses = METHODS[method](seed).fit(X, y).predict(X_test)
    return 100 * np.mean(guesses == y_test), time.perf_counter() - started


def table(sets, options):
    """Prints each set's mean accuracies, and returns them with the mean seconds."""
    print("| set |", " | ".join(METHODS), "|\n" + "|---" * (len(METHODS) + 1) + "|")
    found = defaultdict(list)
    for place, (name, data) in enumerate(sets.items()):
        for method in METHODS:
            if not place:
                trial(method, 0, *data)
            seeds = range(options.peer_seeds if method in PEERS else 3)
            found[method].append(np.mean([trial(method, seed, *data) for seed in seeds], 0))
        print(f"| {name} |", " | ".join(f"{own[-1][0]:.1f}" for own in found.values()), "|", flush=True)
    return np.array(list(found.values()))


def row(title, values):
    print(f"| {title} |", " | ".join(f"{value:.2f}" for value in values), "|", flush=True)


def ucr(options):
    sets = {}
    for folder in sorted(path for path in options.ucr.iterdir() if path.is_dir()):
        splits = (np.loadtxt(folder / f"{folder.name}_{split}.tsv", np.float32) for split in ("TRAIN", "TEST"))
        sets[folder.name] = [part for rows in splits for part in (rows[:, None, 1:].copy(), rows[:, 0].astype(int))]
    found = table(sets, options)
    row("mean of the tuning sets", found[:, ::2, 0].mean(1))
    row("mean of the others", found[:, 1::2, 0].mean(1))
    row("seconds for all", found[..., 1].sum(1))


def bundled(options):
    """The multivariate and unequal-length sets that install with aeon."""
    names = "basic_motions", "japanese_vowels", "pickup_gesture_wiimoteZ", "plaid"
    loaders = {name: loader for name in names if (loader := getattr(datasets, f"load_{name}", None))}
    row(
        "mean",
        table({name: [*load("train"), *load("test")] for name, load in loaders.items()}, options)[..., 0].mean(1),
    )


def synthetic(count):
    """Random walks of length 1,000, in which one of four short waves lies somewhere."""
    random = np.random.default_rng(count)
    X, y = random.standard_normal((count, 1, 1000), np.float32), np.arange(count) % 4
    X.cumsum(2, out=X)
    for series, label, start in zip(X, y, random.integers(900, size=count), strict=True):
        series[0, start : start + 100] += 2 * np.sin(np.arange(100) * (label + 2) / 10)
    return X, y


def _alone(method, count):
    trial(method, 0, *synthetic(40), *synthetic(8))
    data = *synthetic(count), *synthetic(2000)
    print(f"{method}, {count:,} series: ", end="", flush=True)
    accuracy, seconds = trial(method, 0, *data)
    print(
        f"{accuracy:.1f} % in {seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB",
        flush=True,
    )


def alone(method, count, patience):
    """In a process of its own, for its peak memory."""
    process = multiprocessing.get_context("spawn").Process(target=_alone, args=(method, count))
    process.start()
    process.join(patience)
    if process.exitcode != 0:
        print(f"not done {patience} s after its process started" if process.is_alive() else "failed", flush=True)
        process.kill()


def large(options):
    for method in "plastica", *options.large_peers:
        alone(method, 20_000, options.patience)


def huge(options):
    alone("plastica", 200_000, None)


def main():
    parts = {part.__name__: part for part in (ucr, bundled, large, huge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ucr", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--peer-seeds", type=int, default=3)
    parser.add_argument("--patience", type=int, help="seconds after which a large fit is stopped")
    parser.add_argument("--large-peers", nargs="*", default=PEERS, help="HYDRA needs over 22 GB")
    options = parser.parse_args()
    print(machine())
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
