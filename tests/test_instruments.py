"""The pictures and volumes that microscopes, scanners and phones write."""

import sys
import tracemalloc

import imagecodecs
import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
from PIL import Image
from test_data import GREY, save

from plastica import InputError
from plastica.data import Target, read
from plastica.data.job import gather
from plastica.data.sources import Sources

RANDOM = np.random.default_rng(0)
VOLUME = RANDOM.integers(4000, size=(5, 6, 8), dtype=np.uint16)
COLOUR = RANDOM.integers(65536, size=(12, 14, 3), dtype=np.uint16)


def only(path, **target):
    (sample,) = read(path, Target(**target)).samples[:]
    return sample


def nifti(path, values, affine=(1, 1, 1, 1)):
    nibabel.save(nibabel.Nifti1Image(values.T, affine and np.diag(affine)), path)
    return path


@pytest.mark.parametrize("size", [None, (3, 4, 5)])
def test_a_scan_keeps_its_values_in_any_type(size, tmp_path):
    for dtype in "uint16", "int16", "float32":
        nifti(tmp_path / f"{dtype}.nii", VOLUME.astype(dtype))
    samples = read(tmp_path, Target(size)).samples
    assert (samples == only(tmp_path / "uint16.nii", size=size)).all() and samples.max() > 2000


def test_a_run_that_was_fitted_on_16_bit_scans_gets_them_on_its_scale(tmp_path):
    for dtype in "uint16", "int16":
        assert np.allclose(only(nifti(tmp_path / "a.nii", VOLUME.astype(dtype)), full_scale=65535), VOLUME / 65535)


def test_a_signed_tiff_does_not_dim_its_neighbours(tmp_path):
    for dtype in "uint16", "int16":
        tifffile.imwrite(tmp_path / f"{dtype}.tif", VOLUME[0].astype(dtype))
    assert (read(tmp_path, Target()).samples == VOLUME[0]).all()
    assert (only(tmp_path / "uint16.tif", full_scale=1) == VOLUME[0]).all()


def test_nifti_slices_gaps_and_missing_orientations(tmp_path, caplog):
    for values in VOLUME[0], VOLUME[:1]:
        assert np.array_equal(only(nifti(tmp_path / "a.nii", values)), VOLUME[:1])
    masked = np.where(VOLUME > 2000, VOLUME, np.nan)
    assert np.array_equal(only(nifti(tmp_path / "a.nii", masked))[0], np.nan_to_num(masked))
    assert np.array_equal(only(nifti(tmp_path / "a.nii", VOLUME, None))[0], VOLUME) and "no orientation" in caplog.text


def test_nrrd_is_turned_as_nifti_is(tmp_path):
    nifti(tmp_path / "a.nii", VOLUME, (1, 1, 4, 1))
    header = {"space": "left-posterior-superior", "space directions": np.diag([1, -1, 4])}
    nrrd.write(str(tmp_path / "b.nrrd"), VOLUME.T[::-1], header)
    nrrd.write(str(tmp_path / "c.nhdr"), VOLUME.T, {"spacings": [1, 1, 4]})
    assert np.array_equal(read(tmp_path, Target()).samples, [VOLUME[None]] * 3)
    assert {only(tmp_path / name, stretch=True).shape for name in ("a.nii", "b.nrrd", "c.nhdr")} == {(1, 13, 4, 5)}
    nrrd.write(str(tmp_path / "b.nrrd"), COLOUR.T, {"kinds": ["RGB-color", "domain", "domain"]})
    assert np.array_equal(only(tmp_path / "b.nrrd"), COLOUR.transpose(2, 0, 1))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_turns_as_an_8_bit_one_does(orientation, tmp_path):
    colour = (COLOUR >> 8).astype(np.uint8)
    for name, values in ("a.tif", colour), ("b.tif", colour.astype(np.uint16) * 257):
        tifffile.imwrite(tmp_path / name, values, extratags=[(274, "H", 1, orientation, True)])
    assert np.array_equal(*read(tmp_path, Target()).samples)


def test_deep_jpeg_2000_and_ppm_keep_their_range(tmp_path):
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(COLOUR, reversible=True))
    (tmp_path / "b.ppm").write_bytes(b"P6 14 12 65535\n" + COLOUR.astype(">u2").tobytes())
    tifffile.imwrite(tmp_path / "c.tif", COLOUR, compression="jpeg2000", compressionargs={"reversible": True})
    (tmp_path / "d.pgm").write_bytes(b"P5 14 12 65535\n" + COLOUR[..., 0].astype(">u2").tobytes())
    samples = read(tmp_path, Target()).samples
    assert np.array_equal(samples[:3], [COLOUR.transpose(2, 0, 1)] * 3) and (samples[3] == COLOUR[..., 0]).all()


def test_tiff_tags_are_honoured(tmp_path):
    def again(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **options)
        return only(tmp_path / "a.tif")

    assert (again(GREY, compression="jpeg2000", compressionargs={"reversible": True}) == GREY).all()
    assert (again(VOLUME[0], bitspersample=14) == VOLUME[0]).all()
    assert (again(VOLUME[0] // 4, bitspersample=10) == VOLUME[0] // 4).all()
    assert (again(65535 - VOLUME[0], photometric="miniswhite") == VOLUME[0]).all()
    for top in 1, 257:
        palette = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * top, (3, 1))
        assert (again(255 - GREY, photometric="palette", colormap=palette) == GREY).all()
    marked = np.where(GREY, GREY, -9999.0).astype(np.float32)
    assert (again(marked, extratags=[(42113, "s", 0, "-9999", True)]) == GREY).all()
    assert np.array_equal(again(VOLUME[:4], photometric="rgb", planarconfig="separate"), VOLUME[:4])


def test_a_fourth_band_is_alpha_with_a_note_or_kept_on_request(tmp_path, caplog):
    tifffile.imwrite(path := tmp_path / "a.tif", bands := np.dstack([COLOUR, COLOUR[..., 0]]))
    assert len(only(path)) == 3 and "alpha" in caplog.text
    for target in {"layout": "NHWC"}, {"channels": 4}:
        assert np.array_equal(only(path, **target), bands.transpose(2, 0, 1))


@pytest.mark.parametrize("suffix", ["tif", "npy"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((16, 18, 2), 2), ((16, 18, 5), 2), ((7, 2, 16, 18), 1), ((7, 16, 18), None)]
)
def test_axes_without_names(suffix, shape, axis, tmp_path):
    values = RANDOM.integers(999, size=shape, dtype=np.uint16)
    (np.save if suffix == "npy" else tifffile.imwrite)(tmp_path / f"a.{suffix}", values)
    expected = values[None] if axis is None else np.moveaxis(values, axis, 0)
    assert np.array_equal(only(tmp_path), expected)
    assert np.array_equal(only(tmp_path / f"a.{suffix}", size=expected.shape[1:], channels=len(expected)), expected)


def test_each_ome_position_is_a_sample_with_its_files_label(tmp_path):
    (data := tmp_path / "data").mkdir()
    with tifffile.TiffWriter(data / "well.ome.tif") as file:
        for position in range(2):
            file.write(np.stack([VOLUME, VOLUME // 2], 1) + position, metadata={"axes": "ZCYX"})
    (tmp_path / "t.csv").write_text("file,label\nwell.ome.tif,treated\n")
    found = gather(Sources(data, labels=tmp_path / "t.csv"), Target()).training
    assert (found.names, found.labels.tolist()) == (["well.ome.tif#1", "well.ome.tif#2"], ["treated"] * 2)
    assert np.array_equal(found.samples[1], np.stack([VOLUME, VOLUME // 2]) + 1)


def test_a_deep_picture_with_alpha_needs_little_more_than_its_own_memory(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values := np.full((1500, 1500, 4), 40000, np.uint16)))
    only(tmp_path, longest_side=32)
    tracemalloc.start()
    only(tmp_path, longest_side=32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.8 * values.nbytes


def test_a_turned_heic_is_upright(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    colour = np.asarray(Image.fromarray(np.dstack([GREY] * 3)).resize((96, 64)))
    (exif := Image.Exif())[0x0112] = 6
    pillow_heif.from_pillow(Image.fromarray(np.rot90(colour))).save(
        tmp_path / "a.HEIC", quality=95, exif=exif.tobytes()
    )
    assert abs(only(tmp_path).astype(int) - colour.transpose(2, 0, 1)).max() < 6


def dicom(path, values, patient="P-1", bits=12, **tags):
    pydicom = pytest.importorskip("pydicom")
    data = pydicom.Dataset()
    data.set_pixel_data(values, tags.pop("shown", "MONOCHROME2"), bits)
    data.update({"SOPClassUID": pydicom.uid.CTImageStorage, "PatientID": patient, "PatientName": "Roe^Jane"} | tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def series(folder, values=VOLUME, patient="P-1"):
    """Files with no suffix, whose names are not in the order of the slices."""
    for number, height in enumerate([3, 0, 4, 1, 2]):
        place = {"ImagePositionPatient": [0, 0, 4 * height], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        dicom(folder / f"IM{number}", values[height, ::-1, ::-1].copy(), patient, SeriesInstanceUID="1.2.3", **place)


def test_dicom_is_rescaled_and_shown_with_more_as_brighter(tmp_path):
    dicom(tmp_path / "a.dcm", VOLUME[0], RescaleSlope=2, RescaleIntercept=-1000)
    dicom(tmp_path / "b.dcm", 4095 - VOLUME[0], shown="MONOCHROME1")
    assert np.array_equal(read(tmp_path, Target()).samples[:, 0], [VOLUME[0] * 2.0 - 1000, VOLUME[0]])


def test_a_dicom_series_is_a_volume_in_the_order_of_the_body(tmp_path):
    series(tmp_path / "ill" / "first")
    nifti(tmp_path / "ill" / "same.nii", VOLUME)
    data = read(tmp_path, Target())
    assert data.names == ["ill/first", "ill/same.nii"] and np.array_equal(data.samples, [VOLUME[None]] * 2)
    assert only(tmp_path / "ill" / "first", stretch=True).shape == (1, 13, 4, 5)
    assert read(tmp_path / "ill" / "first", Target(layout="NHW")).samples.shape == (5, 1, 6, 8)


def test_the_patient_is_the_group_and_is_not_named(tmp_path):
    for number in range(6):
        dicom(tmp_path / "ab"[number % 2] / f"{number}.dcm", VOLUME[0] + number, f"P-{number % 3}")
    data = gather(Sources(tmp_path), Target()).training
    assert len(set(data.clusters)) == 3 and "P-" not in repr(data) and "Roe" not in repr(data)


@pytest.mark.parametrize("name", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_pydicoms_own_scan_reads_alike_in_every_encoding(name):
    files = pytest.importorskip("pydicom.examples").get_path("mr").parent
    assert np.array_equal(only(files / f"MR_small_{name}.dcm"), only(files / "MR_small.dcm"))


def test_a_missing_library_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    save(tmp_path / "a.png").rename(tmp_path / "a.dcm")
    with pytest.raises(InputError, match="install the dicom extra"):
        read(tmp_path, Target())
