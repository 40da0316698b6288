"""A folder of pictures and 50 labels in a spreadsheet, to an honest accuracy and a table of predictions.

It writes scikit-learn's digits into the current folder, to stand in for your own pictures.
"""

import subprocess
import sys
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

digits = load_digits(n_class=5)
Path("pictures").mkdir()
for number, picture in enumerate(digits.images):
    Image.fromarray((15 * picture).astype("uint8")).save(f"pictures/{number:03}.png")
rows = [f"{number:03}.png,{label}\n" for number, label in enumerate(digits.target[:50])]
Path("labels.csv").write_text("file,label\n" + "".join(rows))

for command in (
    "inspect pictures --labels labels.csv",
    "fit pictures --labels labels.csv -o run",  # then open run/report.html
    "predict run pictures -o predictions.csv",
):
    print("$ plastica", command, flush=True)
    subprocess.run([sys.executable, "-m", "plastica", *command.split()], check=True)

predicted = [line.split(",")[1] for line in Path("predictions.csv").read_text().splitlines()[1:]]
print(f"right on the unlabelled pictures: {(digits.target.astype(str) == predicted)[50:].mean():.1%}")
