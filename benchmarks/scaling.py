"""More processes, ten times the data, and the ImageNet recipes from end to end.

    python benchmarks/scaling.py [--processes TRAIN TEST RECIPE...] [--streaming PHOTOGRAPHS] [--imagenet PHOTOGRAPHS]

PHOTOGRAPHS is a folder of some of ImageNet's size. Each is a class, and samples are cut from it, so the accuracy shows
only that the pipeline learns.
"""

import argparse
import io
import os
import tarfile
import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np
from own_data import crops
from PIL import Image
from timing import machine, seconds
from whole_command import measure

import plastica
from plastica import data
from plastica.data import decoding

STREAMED = "import plastica.cli, plastica.data.decoding as d; d.MAX_KEPT_CELLS = 0; plastica.cli.main()"


def timed_job(count, arguments):
    """Each process has one thread, and the job as many cores as processes."""
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={count}", "--master-addr=127.0.0.1"] * (count > 1)
    cores = sorted(os.sched_getaffinity(0))[:count]
    return measure(
        *arguments,
        program=(*launcher, "-m", "plastica"),
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )


def processes(train, test, recipes, settings, rounds, scratch):
    """One process and two take turns, and the quickest round of each counts: other work on a machine only adds time."""
    print("| recipe | one process (s) | two | speed-up | once started | accuracy, of one and of two | every round |")
    for recipe in recipes:
        arguments = train, "--test", test, "--recipe", recipe, "-o", scratch / "run", *(f"--set={s}" for s in settings)
        jobs = [[timed_job(count, arguments) for count in (1, 2)] for _ in range(rounds)]
        one, two = (min(own, key=lambda job: job["seconds"]) for own in zip(*jobs, strict=True))
        every = ", ".join(f"{alone['seconds']:.0f}/{both['seconds']:.0f}" for alone, both in jobs)
        print(
            f"| {recipe} | {one['seconds']:.1f} | {two['seconds']:.1f} | {one['seconds'] / two['seconds']:.2f} | "
            f"{one['own_seconds'] / two['own_seconds']:.2f} | {one['accuracy']:.2%}, {two['accuracy']:.2%} | {every} |",
            flush=True,
        )


def write_shards(folder, split, samples, classes=1000):
    """WebDataset's layout, with a thousand samples in a shard."""
    folder.mkdir(exist_ok=True)
    for shard, members in groupby(enumerate(samples), lambda sample: sample[0] // 1000):
        with tarfile.open(folder / f"{split}-{shard:04}.tar", "w") as archive:
            for place, (number, picture) in members:
                picture.save(file := io.BytesIO(), "JPEG", quality=90)
                for suffix, content in ("jpg", file.getvalue()), ("cls", b"%d" % (number % classes)):
                    (member := tarfile.TarInfo(f"{place:07}.{suffix}")).size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def streaming(sources, scratch):
    """The limit for keeping decoded pictures is set to nothing, as it is in effect for ImageNet."""
    small = [source.reduce(3) for source in sources]
    for count in 5_000, 50_000:
        write_shards(folder := scratch / str(count), "part", crops(small, count, (128, 128)), classes=10)
        options = "--recipe", "fast", "--set=input.size=128", "--set=input.mirror=never", "--set=input.longest_side=32"
        got = measure(folder, "-o", scratch / "run", *options, "--set=instead={}", program=("-c", STREAMED))
        decoded = count * 3 * 128**2 / 1e9
        print(
            f"{count:,} pictures, {decoded:.1f} GB decoded: {got['seconds']:.0f} s, {got['memory']:.2f} GB", flush=True
        )


def imagenet(sources, scratch):
    pictures = list(crops(sources, 4 * len(sources)))
    write_shards(shards := scratch / "shards", "train", pictures[len(sources) :])
    write_shards(shards, "val", pictures[: len(sources)])
    for place, (number, picture) in enumerate(pictures):
        (home := scratch / "folders" / ("val" if place < len(sources) else "train") / f"n{number:08}").mkdir(
            parents=True, exist_ok=True
        )
        picture.save(home / f"{place}.JPEG", quality=90)
    short = {
        "paper-imagenet": ("folders", ["learning.steps=50", "learning.conscience=adaptive", "readout.steps=20"]),
        "large-imagenet": ("shards", ["learning.steps=16"]),
    }
    decoding.MAX_KEPT_CELLS = 0
    for recipe, (source, changes) in short.items():
        options = "--recipe", recipe, *(f"--set={change}" for change in changes)
        got = measure(scratch / source, "-o", scratch / recipe, *options, "--set=instead={}", program=("-c", STREAMED))
        model, rows = plastica.load(scratch / recipe)._model, np.arange(32)
        samples = data.read(scratch / source, model.target).samples
        reading = seconds(lambda: samples[rows], 3) / len(rows)
        batch = samples[rows]
        computing = seconds(lambda: model.batch_features(batch), 2) / len(rows)
        print(
            f"{recipe}: top-1 {got['accuracy']:.1%}, top-5 {got['top5_accuracy']:.1%}, {got['features']:,} features, "
            f"{got['seconds']:.0f} s, {got['memory']:.1f} GB; a picture takes {1e3 * reading:.1f} ms to decode and "
            f"{1e3 * computing:.1f} ms for features, {model.size.products / 1e9:.2f} G products a view if dense",
            flush=True,
        )
    ridge = "--from", scratch / "paper-imagenet", "--set=readout={type='ridge'}"
    got = measure(scratch / "folders", "-o", scratch / "ridge", *ridge, program=("-c", STREAMED))
    print(f"paper-imagenet's features with a ridge readout: top-1 {got['accuracy']:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", nargs="+")
    parser.add_argument("--set", action="append", default=[], help="for the recipes of --processes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--streaming", type=Path)
    parser.add_argument("--imagenet", type=Path)
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        if options.processes:
            processes(*options.processes[:2], options.processes[2:], options.set, options.rounds, Path(scratch))
        for part, folder in (streaming, options.streaming), (imagenet, options.imagenet):
            if folder:
                files = sorted(file for file in folder.iterdir() if file.suffix.lower() in (".jpg", ".jpeg"))
                part([Image.open(file).convert("RGB") for file in files], Path(scratch))


if __name__ == "__main__":
    main()
