"""DICOM pictures and series, through pydicom. Of the patient, only a digest of the id is kept, as the group."""

import hashlib
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from plastica.data.readers.nifti import scan
from plastica.data.sample import Part, Sample, check_size, source
from plastica.data.target import Target
from plastica.errors import extra

CODECS = {"51": "jpeg8", "57": "ljpeg", "70": "ljpeg", "80": "jpegls", "81": "jpegls"}
"""12-bit JPEG, lossless JPEG and JPEG-LS, by the end of their transfer syntax. pydicom alone cannot decode them."""


def is_dicom(head: bytes) -> bool:
    """Return whether a file that starts so is DICOM. Scanners often write them with no suffix."""
    return head[128:132] == b"DICM"


def _read(file: str, pixels: bool = False) -> Any:
    with extra("dicom"):
        import pydicom

    return pydicom.dcmread(source(file), stop_before_pixels=not pixels)


def find_series(files: dict[str, str], target: Target) -> dict[str, str]:
    """Return the samples by name: the parallel slices of one series in one folder are a volume.

    It has its folder's name if it is alone there, and else its first file's. Where pictures are asked for, by the
    target's size or layout, each file is a sample.
    """
    flat = len(target.size) == 2 if target.size else "D" not in (target.layout or "D")
    series, patients = defaultdict[tuple, list[str]](list), {}
    for name, file in files.items():
        key: tuple = ("", name)
        # A damaged file is named when it is decoded. pydicom's warnings quote the values of tags.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            header = _read(file)
            if patient := str(header.get("PatientID") or header.get("PatientName") or ""):
                patients[name] = hashlib.sha256(patient.encode()).hexdigest()[:16]
            if not flat and header.ImagePositionPatient and int(header.get("NumberOfFrames") or 1) == 1:
                plane = *np.round(header.ImageOrientationPatient, 2), header.Rows, header.Columns
                key = name.rpartition("/")[0], header.SeriesInstanceUID, *plane
        series[key].append(name)
    found, neighbours = dict[str, str](), Counter(names[0].rpartition("/")[0] for names in series.values())
    for (folder, *_), names in series.items():
        name = folder if len(names) > 1 and folder and neighbours[folder] == 1 else names[0]
        first, slices = files[names[0]], [files[each] for each in names]
        found[name] = Part.of(first, first, content=slices, group=patients.get(names[0], ""))
    return found


def open_dicom(file: str, target: Target) -> Sample:
    """Open one picture, the frames of one file, or a series, whose slices are ordered by their place in the body."""
    with warnings.catch_warnings(action="ignore"):
        return _open(getattr(file, "content", None) or [file], target)


def _open(files: list[str], target: Target) -> Sample:
    headers = [_read(each) for each in files]
    if "Rows" not in (first := headers[0]):
        raise ValueError("it holds no picture")
    frames = [(header, frame) for header in headers for frame in range(int(header.get("NumberOfFrames") or 1))]
    check_size(shape := (first.Columns, first.Rows, len(frames), first.get("SamplesPerPixel", 1)))
    places = [_item(*frame, "PlanePositionSequence").get("ImagePositionPatient") for frame in frames]
    plane = _item(*frames[0], "PlaneOrientationSequence").get("ImageOrientationPatient")
    down, across = map(float, _item(*frames[0], "PixelMeasuresSequence").get("PixelSpacing") or (1, 1))

    def read() -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return np.concatenate([_frames(_read(each, pixels=True)) for each in files])

    if not plane or not all(places) or (len(files) == 1 and places.count(places[0]) == len(frames)):
        size = shape[2::-1] if len(frames) > 1 else shape[1::-1]
        sample = Sample(size, lambda: np.moveaxis(read(), -1, 0).reshape(-1, *size))
        sample.spacing = (down, across) if len(frames) == 1 else sample.spacing
    else:
        right, below = np.array(plane, float).reshape(2, 3)
        heights = np.array(places, float) @ (normal := np.cross(right, below))
        order = heights.argsort()
        if (gaps := np.diff(heights[order])).min() < 1e-3:
            raise ValueError("its series has several slices in one place; part them, or pass --layout NHW")
        # DICOM's axes point to the left and the back.
        axes = np.stack([right * across, below * down, normal * np.median(gaps)], 1) * [[-1], [-1], [1]]
        sample = scan(shape, axes, lambda: read()[order].transpose(2, 1, 0, 3), target)
        sample.notes += ["its series is one volume; --layout NHW makes a picture of each slice"] * (len(files) > 1)
        sample.notes += ["its slices are unevenly spaced, or some are missing"] * bool(gaps.max() > 1.5 * gaps.min())
    sample.measured = first.PhotometricInterpretation.startswith("MONOCHROME")
    return sample


def _item(header: Any, frame: int, sequence: str) -> Any:
    """Return what holds a frame's tags: an enhanced file keeps them in sequences, for each frame or for all."""
    for name, place in ("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0):
        with suppress(AttributeError, IndexError):
            return getattr(getattr(header, name)[place], sequence)[0]
    return header


def _frames(data: Any) -> np.ndarray:
    """Return (frames, height, width, channels): colour as it is shown, and grey rescaled, with more as brighter."""
    from pydicom import encaps, pixels

    count = int(data.get("NumberOfFrames") or 1)
    signed, bits = data.get("PixelRepresentation"), data.get("BitsStored", 0)
    if codec := CODECS.get(data.file_meta.TransferSyntaxUID.removeprefix("1.2.840.10008.1.2.4.")):
        import imagecodecs

        parts = encaps.generate_frames(data.PixelData, number_of_frames=count)
        values = np.stack([getattr(imagecodecs, f"{codec}_decode")(part) for part in parts])
        values = values.astype(np.int32) << 32 - bits >> 32 - bits if signed else values
    else:
        values = pixels.pixel_array(data)
    values, shown = values.reshape(count, data.Rows, data.Columns, -1), data.PhotometricInterpretation
    if not shown.startswith("MONOCHROME"):
        return pixels.apply_color_lut(values[..., 0], data) if shown == "PALETTE COLOR" else values
    if shown == "MONOCHROME1":
        values = (-1 if signed else 2**bits - 1) - values.astype(np.float32)
    tags = [_item(data, frame, "PixelValueTransformationSequence") for frame in range(count)]
    return np.array(list(map(pixels.apply_modality_lut, values, tags, strict=True)), np.float32)
