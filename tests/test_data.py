import numpy as np
import pytest
from conftest import write_idx
from PIL import Image

from plastica import InputError
from plastica.data import Target, folders, read, storage

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def save(path, values=GREY, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("images", "labels"),
    [("a-images-idx3-ubyte.gz", "a-labels-idx1-ubyte.gz"), ("a-images.idx3-ubyte", "a-labels.idx1-ubyte.gz")],
)
def test_idx_finds_its_labels(tmp_path, images, labels):
    write_idx(tmp_path / labels, np.array([7, 3], np.uint8))
    data = read(write_idx(tmp_path / images, np.stack([GREY, GREY + 1])), Target())
    assert data.labels.tolist() == [7, 3]
    assert np.array_equal(data.samples[1, 0], GREY + 1)


def test_idx_faults(tmp_path):
    def refused(path, message):
        with pytest.raises(InputError, match=message):
            read(path, Target())

    floats = np.ones((3, 4, 4), np.float32)
    floats[2, 1, 1] = np.nan
    refused(write_idx(tmp_path / "nan", floats, code=0x0D), "sample 2 holds NaN")
    refused(write_idx(tmp_path / "labels", np.zeros(3, np.uint8)), "give the images file")
    refused(write_idx(tmp_path / "images", GREY[None]), r"labels of shape \(3,\) for 1 pictures")
    for name, message in (("cut", "length does not match"), ("cut.gz", "damaged")):
        path = write_idx(tmp_path / name, GREY[None])
        path.write_bytes(path.read_bytes()[:-12])
        refused(path, message)
    (tmp_path / "huge").write_bytes(b"\0\0\x08\x03" + b"\x7f\0\0\0" * 3)
    refused(tmp_path / "huge", "past the limit")


def test_class_folders_ignore_litter(tmp_path):
    for name in ("b/2.PNG", "b/deep/1.png", "cafe\u0301/x, y.bmp", ".ipynb_checkpoints/1.png", "__MACOSX/b/2.png"):
        save(tmp_path / name)
    for name in ("b/._2.png", "b/Thumbs.db", "README.txt"):
        (tmp_path / name).write_text("litter")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    data = read(tmp_path, Target())
    assert data.names == ["b/2.PNG", "b/deep/1.png", "cafe\u0301/x, y.bmp"]
    assert data.labels.tolist() == ["b", "b", "café"]
    assert data.shape == (1, 6, 8)


def test_a_picture_that_pillow_cannot_decode_is_not_skipped_in_silence(tmp_path):
    save(tmp_path / "a.png")
    (tmp_path / "phone.HEIC").write_bytes(b"ftypheic")
    with pytest.raises(InputError, match=r"phone\.HEIC"):
        read(tmp_path, Target())


def test_splits_are_not_classes(digit_folders):
    with pytest.raises(InputError, match="not classes"):
        read(digit_folders, Target()).required_labels()


def test_every_kind_of_picture_reads_as_a_viewer_shows_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "0.png")
    save(tmp_path / "1.png", GREY.astype(np.uint16) * 257)
    save(tmp_path / "2.png", np.rot90(GREY), exif=exif)
    save(tmp_path / "3.gif", Image.fromarray(GREY).convert("P"))
    save(tmp_path / "4.tif", Image.fromarray(GREY).convert("CMYK"))
    save(tmp_path / "5.png", np.dstack([np.zeros((6, 8, 3), np.uint8), 255 - GREY]))
    samples = read(tmp_path, Target()).samples
    assert np.array_equal(samples, np.broadcast_to(GREY.astype(np.uint16) * 257, (6, 3, 6, 8)))


def test_a_late_colour_picture_widens_the_rest_even_in_processes_and_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "BYTES_PER_OPENING", 2**23)
    monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", 0)
    save(tmp_path / "0.png")
    save(tmp_path / "1.png", np.dstack([GREY, GREY, 0 * GREY]))
    samples = read(tmp_path, Target()).samples
    assert np.array_equal(samples, [[GREY] * 3, [GREY, GREY, 0 * GREY]])


def test_other_sizes_are_scaled_to_cover_and_cropped(tmp_path):
    wide = np.zeros((40, 120), np.uint8)
    wide[:, 30:90] = 200
    path = save(tmp_path / "wide.png", wide)
    assert (read(path, Target(size=(10, 10))).samples == 200).all()
    assert read(path, Target(longest_side=30)).shape == (1, 10, 30)


def test_colour_is_never_dropped_in_silence(tmp_path):
    grey = read(save(tmp_path / "grey.png", np.dstack([GREY] * 3)), Target(channels=1))
    assert np.array_equal(grey.samples[0, 0], GREY)
    with pytest.raises(InputError, match="3 channels"):
        read(save(tmp_path / "red.png", np.dstack([GREY, 0 * GREY, 0 * GREY])), Target(channels=1))


@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_cut_picture_is_named(tmp_path, kept):
    path = save(tmp_path / "cut.jpg", np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\.jpg: it cannot be read"):
        read(tmp_path, Target())
