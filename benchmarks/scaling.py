"""Time and memory of `plastica fit` on a data set and on ten copies of it.

python benchmarks/scaling.py IDX_IMAGES [--recipe fast]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import machine
from whole_command import measure

from plastica import data


def write_idx(path, array, copies):
    shape = (copies * len(array), *array.shape[1:])
    with path.open("wb") as file:
        file.write(bytes([0, 0, 8, array.ndim]) + np.array(shape, ">u4").tobytes())
        file.writelines([array.astype(np.uint8).tobytes()] * copies)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--recipe", default="fast")
    options = parser.parse_args()
    source = data.read(options.images, data.Target())
    print(f"{machine()}\n| samples | seconds | memory (GB) |\n|---|---|---|")
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            write_idx(Path(scratch, "images"), source.samples[:, 0], copies)
            write_idx(Path(scratch, "labels"), source.labels, copies)
            got = measure(Path(scratch, "images"), "--recipe", options.recipe, "-o", Path(scratch, "run"))
        print(f"| {got['samples']:,} | {got['seconds']:.0f} | {got['memory']:.1f} |", flush=True)


if __name__ == "__main__":
    main()
