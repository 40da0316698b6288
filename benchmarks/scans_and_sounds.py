"""The default recipe on MedMNIST files and on the spoken digits, with learned and with random filters.

python benchmarks/scans_and_sounds.py [--scans FILE.npz ...] [--digits FOLDER]

FOLDER has train/ and test/ with class folders, and file names such as 7_jackson_32.wav.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from fitting import fit
from timing import machine
from whole_command import measure

from plastica import data
from plastica.recipes import catalogue

FILTERS = {"learned": [], "random": ["learning.steps=0"]}


def whole_command(path):
    for name, changes in FILTERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            got = measure(path, "-o", Path(scratch, "run"), *(f"--set={change}" for change in changes))
        print(f"| {path.name} | {name} | {got['accuracy']:.2%} | {got['auc']:.3f} | {got['seconds']:.0f} |", flush=True)


def harder_digits(path):
    """A held-out speaker is unheard, also without labels. With few labels, the other recordings are unlabelled."""
    sounds = data.read(path, data.Target())
    speakers = np.array([Path(name).name.split("_")[1] for name in sounds.names])
    training, test = (sounds.subset(sounds.splits == split) for split in ("train", "test"))
    for name, changes in FILTERS.items():
        recipe, found = catalogue.load("audio", [f"input.rate={sounds.rate}", *changes]), []
        features = None
        for seed in range(3):
            order = np.random.default_rng(seed).permutation(len(training))
            few = np.isin(
                np.arange(len(training)), [order[training.labels[order] == digit][:5] for digit in set(training.labels)]
            )
            labelled, rest = training.subset(few), replace(training.subset(~few), labels=None)
            features = fit(features or recipe, labelled, test, rest, seed=seed).model
            found.append(
                [features.history.scores["accuracy"], fit(features, labelled, test).model.history.scores["accuracy"]]
            )
        print(
            f"5 labels a class, {name}, mean of 3 draws:",
            "{:.1%}; without self-training {:.1%}".format(*np.mean(found, 0)),
            flush=True,
        )
    recipe = catalogue.load("audio", [f"input.rate={sounds.rate}"])
    for speaker in np.unique(speakers):
        model = fit(recipe, sounds.subset(speakers != speaker), sounds.subset(speakers == speaker)).model
        print(f"{speaker} held out: {model.history.scores['accuracy']:.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=Path, nargs="*", default=[])
    parser.add_argument("--digits", type=Path)
    options = parser.parse_args()
    print(f"{machine()}\n| data | filters | accuracy | AUC | seconds |\n|---|---|---|---|---|")
    for path in [*options.scans, *filter(None, [options.digits])]:
        whole_command(path)
    if options.digits:
        harder_digits(options.digits)


if __name__ == "__main__":
    main()
