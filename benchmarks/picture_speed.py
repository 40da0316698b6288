"""The default's speed on real pictures: features beside DINOv2-small, and the whole command on many and on large ones.

    python benchmarks/picture_speed.py PHOTOGRAPHS [--parts features fit large]

PHOTOGRAPHS is any folder of pictures, from which the samples are cut. Their classes mean nothing.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import machine, seconds
from whole_command import measure

from plastica import CompetitiveFeatures


def pictures(folder, count, size):
    files, random = sorted(file for file in folder.rglob("*") if file.is_file()), np.random.default_rng(0)
    for place in range(count):
        source = Image.open(files[place % len(files)]).convert("RGB")
        box = np.array(source.size * 2) * [*random.uniform(0, 0.3, 2), *random.uniform(0.7, 1, 2)]
        yield source.resize(size, Image.Resampling.BILINEAR, tuple(box))


def features(folder):
    from transformers import AutoModel

    X = np.stack(list(pictures(folder, 64, (224, 224)))).transpose(0, 3, 1, 2).copy()
    ours, model = CompetitiveFeatures().fit(X), AutoModel.from_pretrained("facebook/dinov2-small").eval()
    batches = (torch.from_numpy(X[:16]) / 255).split(8)
    theirs = torch.inference_mode()(lambda: [model(batch) for batch in batches])
    a, b = np.min([(seconds(lambda: ours.transform(X), 3) / 64, seconds(theirs, 1) / 16) for _ in range(3)], 0)
    print(f"features at 224 pixels: {1e3 * a:.2f} ms; DINOv2-small {1e3 * b:.1f} ms; {b / a:.1f}x")
    for side in 512, 1024, 2048:
        x = torch.randn(2, 3, side, side)
        print(f"{side} pixels a side: {1e9 * seconds(lambda: ours.network_(x), 2) / x[:, 0].numel():.0f} ns a pixel")


def whole_fit(folder, count, size):
    with tempfile.TemporaryDirectory() as scratch:
        for place, picture in enumerate(pictures(folder, count, size)):
            (target := Path(scratch, "data", str(place % 4))).mkdir(parents=True, exist_ok=True)
            picture.save(target / f"{place}.jpg", quality=90)
        got = measure(Path(scratch, "data"), "-o", Path(scratch, "run"))
        print(f"fit on {count} pictures of {size}: {got['seconds']:.0f} s, {got['memory']:.1f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--parts", nargs="+", choices=(parts := ["features", "fit", "large"]), default=parts)
    options = parser.parse_args()
    print(machine())
    if "features" in options.parts:
        features(options.photographs)
    for part, count, size in ("fit", 2000, (256, 256)), ("large", 500, (4000, 3000)):
        if part in options.parts:
            whole_fit(options.photographs, count, size)


if __name__ == "__main__":
    main()
