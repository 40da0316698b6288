"""`plastica prune` on a run, then both runs' time to predict, in turns.

python benchmarks/pruning.py RUN TEST
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from timing import machine

import plastica
from plastica import data


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("test", type=Path)
    options = parser.parse_args()
    print(machine(), flush=True)
    subprocess.run([sys.executable, "-m", "plastica", "prune", options.run, "--overwrite"], check=True)
    classifiers = [plastica.load(run) for run in (options.run, f"{options.run}-pruned")]
    samples, seconds = data.read(options.test, data.Target()).samples[:], np.zeros(2)
    for part in [samples[:8], *np.array_split(samples, 20)]:
        for place, classifier in enumerate(classifiers):
            started = time.perf_counter()
            classifier.predict(part)
            seconds[place] += (time.perf_counter() - started) * (len(part) > 8)
    print(
        f"{len(samples):,} samples: {seconds[0]:.1f} s, and pruned {seconds[1]:.1f} s: {seconds[0] / seconds[1]:.2f}x"
    )


if __name__ == "__main__":
    main()
