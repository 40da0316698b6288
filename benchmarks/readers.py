"""Times each reader on ten times as much data as a usual job has: `python benchmarks/readers.py [NAME_PART ...]`.

One file of each kind is written, and linked under many names. The times are processor seconds, all in this process.
"""

import logging
import os
import sys
import tempfile
import time
from pathlib import Path

import edfio
import nibabel
import nrrd
import numpy as np
import openpyxl
import pillow_heif
import pyarrow.parquet
import pydicom
import soundfile
import tifffile
from PIL import Image

from plastica.data import Target, read
from plastica.data.tables import Columns, read_table

RANDOM = np.random.default_rng(0)
VOLUME = RANDOM.integers(4000, size=(64, 128, 128), dtype=np.uint16)
SIGNAL = RANDOM.normal(size=(1000, 6)).round(4)
ROWS = RANDOM.normal(size=(10_000, 500)).round(4)
LABELS = [("file", "label"), *((f"{number}.png", "ab"[number % 2]) for number in range(100_000))]


def photo(width, height):
    return Image.fromarray(RANDOM.integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8)).resize(
        (width, height)
    )


def dicom(path):
    (data := pydicom.Dataset()).set_pixel_data(VOLUME[:16].reshape(512, 512), "MONOCHROME2", 12)
    data.SOPClassUID = pydicom.uid.CTImageStorage
    data.save_as(path, enforce_file_format=True)


def workbook(path):
    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    for row in LABELS:
        sheet.append(row)
    book.save(path)


def recording(path, repeats=1):
    np.savetxt(path, np.tile(SIGNAL, (repeats, 1)), "%g", ",", header="a,b,c,d,e,f", comments="")


def ts(path):
    np.savetxt(path, ROWS, "%g", ",", ":a\n", "@classLabel true a\n@data\n#", comments="")


def parquet(path):
    pyarrow.parquet.write_table(pyarrow.table(dict(zip("abcdef", SIGNAL.T, strict=True))), path)


def edf(path):
    edfio.Edf([edfio.EdfSignal(RANDOM.normal(size=256 * 60), 256, label=str(n)) for n in range(16)]).write(path)


JOBS = {
    "32 px.jpg": (60_000, lambda path: photo(32, 32).save(path)),
    "12 megapixels.jpg": (500, lambda path: photo(4000, 3000).save(path)),
    "1 megapixel.heic": (200, lambda path: pillow_heif.from_pillow(photo(1152, 864)).save(path)),
    "512 px in 16 bits.tif": (2000, lambda path: tifffile.imwrite(path, VOLUME[:16].reshape(512, 512))),
    "512 px.dcm": (2000, dicom),
    "128 px.npy": (10_000, lambda path: np.save(path, VOLUME[0])),
    "64×128×128.ome.tif": (500, lambda path: tifffile.imwrite(path, VOLUME, metadata={"axes": "ZYX"})),
    "64×128×128.nii.gz": (500, lambda path: nibabel.save(nibabel.Nifti1Image(VOLUME.T, np.eye(4)), path)),
    "64×128×128.nrrd": (500, lambda path: nrrd.write(str(path), VOLUME.T)),
    "1 s.wav": (30_000, lambda path: soundfile.write(path, np.sin(np.arange(8000)) / 2, 8000)),
    "16 channels for 1 min.edf": (500, edf),
    "1,000×6.csv": (2000, recording),
    "1,000,000×6.csv": (2, lambda path: recording(path, 1000)),
    "1,000×6.parquet": (2000, parquet),
    "10,000 rows of 500.tsv": (1, lambda path: np.savetxt(path, ROWS, "%g", "\t")),
    "10,000 rows of 500.ts": (1, ts),
    "100,000 labels.csv": (1, lambda path: np.savetxt(path, LABELS, "%s", ",")),
    "100,000 labels.xlsx": (1, workbook),
}

if __name__ == "__main__":
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    logging.disable()
    for name, (count, write) in JOBS.items():
        if not any(part in name for part in sys.argv[1:] or [""]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name))
            for number in range(1, count):
                path.with_name(f"{number} {name}").hardlink_to(path)
            started = time.process_time()
            if "labels" in name:
                read_table(path, [("data", file) for file, _ in LABELS[1:]], Columns())
            else:
                read(path if count == 1 else path.parent, Target(longest_side=96, stretch=True))
            print(f"{count:>6,} × {name:28}{time.process_time() - started:6.1f} s", flush=True)
