"""A scientist's job at full size: reading photographs, the whole fit, data beyond memory, and being killed.

python benchmarks/own_data.py PHOTOGRAPHS [reading] [photographs] [scale] [kills]

PHOTOGRAPHS is a folder of some of ImageNet's size. All the data is cut from them, so its accuracy means nothing.
"""

import argparse
import io
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from timing import machine, seconds
from whole_command import measure

from plastica import data
from plastica.runs import folder as runs


def crops(sources, count, size=None):
    """(number of the source, picture). Each is most of its source, and no two are alike."""
    draw = random.Random(0)
    for place in range(count):
        source = sources[number := place % len(sources)]
        left, top, right, bottom = (draw.randrange(side // 8) for side in source.size * 2)
        box = left, top, source.width - right, source.height - bottom
        yield number, source.resize(size, box=box) if size else source.crop(box)


def reading(sources, scratch):
    """Grain makes the enlarged files as large as a phone's."""
    grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16)
    for place, (_, picture) in enumerate(crops(sources, 4, (4000, 3000))):
        Image.fromarray((picture + grain).clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
        for copy in range(6):
            (scratch / f"{place}-{copy}.jpg").write_bytes(file.getvalue())
    files = sorted(scratch.iterdir())
    plain = seconds(lambda: [np.asarray(Image.open(file).resize((64, 48))) for file in files], 1)
    ours = seconds(lambda: data.read(scratch, data.Target(longest_side=64)), 3)
    print(f"12-megapixel JPEGs of {len(file.getvalue()) / 1e6:.1f} MB: {1000 * ours / len(files):.0f} ms each, and")
    print(f"  {1000 * plain / len(files):.0f} ms by Pillow's open and resize: {plain / ours:.1f}x")


def photographs(sources, scratch):
    (folder := scratch / "pictures").mkdir()
    rows = []
    for place, (number, picture) in enumerate(crops(sources, 5000)):
        picture.save(folder / f"{place}.jpg", quality=90)
        rows += [f"{place}.jpg,{number % 5}\n"] * (place < 200)
    (scratch / "labels.csv").write_text("file,label\n" + "".join(rows))
    options = "--labels", scratch / "labels.csv", "--set=instead={}"
    show("5,000 photographs, 200 labels", measure(folder, *options, "-o", scratch / "run"))


def scale(sources, scratch):
    """Each fit may map no more than 3 GB, and the float64 array is over twice that."""
    small = np.stack([np.asarray(picture) for _, picture in crops([s.reduce(4) for s in sources], 5000, (24, 24))])
    generator = np.random.default_rng(0)
    for count in 50_000, 500_000:
        with (scratch / "x.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f8", "fortran_order": False, "shape": (count, 24, 24, 3)}
            )
            for _ in range(count // len(small)):
                file.write((small / 255 + generator.random((len(small), 1, 1, 3)) / 10).data)
        np.save(scratch / "y.npy", np.arange(count) % len(small) % len(sources) % 10)
        arguments = scratch / "x.npy", "--labels", scratch / "y.npy", "--recipe", "fast", "-o", scratch / "run"
        got = measure(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2))
        show(f"{count:,} pictures in {(scratch / 'x.npy').stat().st_size / 1e9:.1f} GB", got)


def kills(sources, scratch):
    """One fit is killed 20 times, with checkpoints every 0.3 s, and started anew whenever it gets to the end."""
    labels, pictures = zip(*crops([source.reduce(4) for source in sources[:4]], 600, (24, 24)), strict=True)
    np.savez(scratch / "data.npz", x=np.stack(pictures), y=labels)
    program = (
        "from plastica import cli; from plastica.training import checkpoints; "
        "checkpoints.SECONDS, checkpoints.MAX_SHARE = 0.3, 1; cli.main()"
    )
    settings = (
        "--recipe=small-cnn",
        "--set=constraint=binary",
        "--set=readout.least_steps=30",
        "--set=readout.epochs=1",
        "--set=readout.batch=64",
    )

    def start(run):
        command = [
            sys.executable,
            "-c",
            program,
            "fit",
            scratch / "data.npz",
            "-o",
            scratch / run,
            "--resume",
            *settings,
        ]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None and not (scratch / run).exists():
            time.sleep(0.01)
        return process

    process, started = start("whole"), time.perf_counter()
    assert process.wait() == 0
    runs.read(scratch / "whole")
    length, draw, killed, finished = time.perf_counter() - started, random.Random(0), 0, 0
    while killed < 20 or (scratch / str(finished)).exists():
        process = start(str(finished))
        try:
            assert process.wait(draw.uniform(0, 0.6 * length) if killed < 20 else None) == 0
            finished += 1
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            killed += 1
            if (scratch / str(finished) / runs.MANIFEST).exists():
                runs.read(scratch / str(finished))
    same = sum(
        (scratch / str(run) / runs.WEIGHTS).read_bytes() == (scratch / "whole" / runs.WEIGHTS).read_bytes()
        for run in range(finished)
    )
    print(f"{killed} kills over {finished} fits, of which {same} ended with the unbroken fit's weights")


def show(title, got):
    print(
        f"{title}: {got['seconds']:.0f} s, of which the report {got['report_seconds']:.1f}; {got['memory']:.1f} GB",
        flush=True,
    )


def main():
    parts = {part.__name__: part for part in (reading, photographs, scale, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    sources = [Image.open(file).convert("RGB") for file in sorted(options.photographs.rglob("*.JPEG"))]
    print(machine())
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](sources, Path(scratch))


if __name__ == "__main__":
    main()
