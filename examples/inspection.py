"""Thirty labelled pictures of a surface, to a classifier that shows where each flaw is, in maps/.

It draws brushed metal into the current folder, to stand in for your own pictures.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

random = np.random.default_rng(0)


def surface(label):
    grain, stains = (gaussian_filter(random.normal(size=(160, 280)), blur) for blur in ((0.7, 6), 20))
    picture = Image.fromarray((140 + 60 * grain + 700 * stains).clip(0, 255).astype("uint8"))
    x, y = random.integers(20, (260, 140))
    if label == "pit":
        ImageDraw.Draw(picture).circle((x, y), 2, fill=80)
    if label == "scratch":
        ImageDraw.Draw(picture).line((x - random.integers(-15, 15), y - 12, x, y + 12), fill=190)
    return picture


for folder in "pictures", "new":
    for number, label in enumerate(["sound", "pit", "scratch"] * 10):
        Path(folder, label).mkdir(parents=True, exist_ok=True)
        surface(label).save(f"{folder}/{label}/{number}.png")

for command in "fit pictures -o run", "predict run new -o predictions.csv", "explain run new -o maps":
    print("$ plastica", command, flush=True)
    subprocess.run([sys.executable, "-m", "plastica", *command.split()], check=True)

rows = [line.split(",") for line in Path("predictions.csv").read_text().splitlines()[1:]]
print(f"right on new pictures: {np.mean([Path(row[0]).parent.name == row[1] for row in rows]):.1%}")
