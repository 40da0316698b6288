"""Accuracy, time and peak memory of `plastica fit`, from process start to exit, decoding included.

python benchmarks/whole_command.py TRAIN TEST RECIPE... [--runs FOLDER] [--set KEY=VALUE]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import machine


def measure(*arguments, program=("-m", "plastica"), **process_options):
    """What `plastica fit` reports, with the wall time and the peak resident memory in GB (as Linux counts it)."""
    started = time.perf_counter()
    command = [sys.executable, *program, "fit", "--json", "--overwrite", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, **process_options)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    facts, wall = json.loads(printed), time.perf_counter() - started
    return facts | {"own_seconds": facts["seconds"], "seconds": wall, "memory": usage.ru_maxrss * 1024 / 1e9}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    print(f"{machine()}\n| recipe | features | accuracy | seconds | memory (GB) |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for recipe in options.recipes:
            run, settings = (options.runs or Path(scratch)) / Path(recipe).stem, [f"--set={s}" for s in options.set]
            got = measure(options.train, "--test", options.test, "--recipe", recipe, "-o", run, *settings)
            row = recipe, got["features"], f"{got['accuracy']:.2%}", f"{got['seconds']:.0f}", f"{got['memory']:.1f}"
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
