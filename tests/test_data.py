import imagecodecs
import nibabel
import numpy as np
import pytest
import tifffile
from conftest import write_idx
from PIL import Image

from plastica import InputError
from plastica.data import Target, decoding, read, storage
from plastica.data.job import gather
from plastica.data.sources import Sources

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
            _ = read(path, Target()).peak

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
    job = gather(Sources(digit_folders), Target())
    assert set(job.training.labels) == set(job.test.labels) == {"zero", "one", "two"}
    assert {name.split("/")[0] for name in job.training.names} == {"train"}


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


@pytest.mark.parametrize("threads_from", [0, 2**30], ids=["threads", "processes"])
def test_a_late_colour_picture_widens_the_rest_even_in_workers_and_on_disk(tmp_path, monkeypatch, threads_from):
    monkeypatch.setattr(decoding, "BYTES_PER_OPENING", 2**23)
    monkeypatch.setattr(decoding, "BYTES_WORTH_THREADS", threads_from)
    monkeypatch.setattr(storage, "MAX_BYTES_IN_MEMORY", 0)
    save(tmp_path / "0.png")
    save(tmp_path / "1.png", np.dstack([GREY, GREY, 0 * GREY]))
    samples = read(tmp_path, Target()).samples
    assert np.array_equal(samples[:], [[GREY] * 3, [GREY, GREY, 0 * GREY]])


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


def test_deep_colour_keeps_its_range(tmp_path):
    colour = np.dstack([GREY, GREY[::-1], 255 - GREY]).astype(np.uint16) * 16 + 7
    (tmp_path / "0.png").write_bytes(imagecodecs.png_encode(colour))
    (tmp_path / "1.png").write_bytes(imagecodecs.png_encode(np.dstack([colour, np.full_like(GREY, 65535, np.uint16)])))
    tifffile.imwrite(tmp_path / "2.tif", colour, compression="lzw")
    tifffile.imwrite(
        tmp_path / "3.TIFF", colour.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", byteorder=">"
    )
    assert np.array_equal(read(tmp_path, Target()).samples, [colour.transpose(2, 0, 1)] * 4)


def test_a_picture_shrinks_alike_at_every_depth(tmp_path):
    colour = np.asarray(Image.fromarray(np.dstack([GREY, GREY[::-1], 255 - GREY])).resize((90, 50)))
    save(tmp_path / "0.png", colour)
    tifffile.imwrite(tmp_path / "1.tif", colour.astype(np.uint16) * 257)
    tifffile.imwrite(tmp_path / "2.tif", colour / 255, photometric="rgb")
    samples = read(tmp_path, Target(size=(16, 16))).samples
    assert abs(samples[1:] - samples[0]).max() < 1.5 / 255


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_float_and_signed_tiffs_keep_their_values(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", values := (GREY * -9.0 + 1000).astype(dtype))
    assert np.array_equal(read(tmp_path, Target()).samples[0, 0], values)


def test_channels_are_kept_and_stacks_are_volumes(tmp_path):
    stack = np.stack([GREY + page for page in range(5)])
    tifffile.imwrite(tmp_path / "channels.tif", stack, imagej=True, metadata={"axes": "CYX"})
    tifffile.imwrite(tmp_path / "samples.tif", np.dstack(stack), photometric="minisblack", planarconfig="contig")
    save(tmp_path / "pages.tif", stack[0], save_all=True, append_images=list(map(Image.fromarray, stack[1:])))
    nibabel.save(nibabel.Nifti1Image(stack.T, np.eye(4)), tmp_path / "scan.nii.gz")
    nibabel.save(
        nibabel.Nifti1Image(stack.T[::-1].swapaxes(0, 2), np.diag([-1, 1, 1, 1])[:, [2, 1, 0, 3]] * 1.0),
        tmp_path / "turned.nii",
    )
    for name in ("channels.tif", "samples.tif"):
        assert np.array_equal(read(tmp_path / name, Target()).samples, stack[None])
    for name in ("pages.tif", "scan.nii.gz", "turned.nii"):
        assert np.array_equal(read(tmp_path / name, Target()).samples, stack[None, None])
    with pytest.raises(InputError, match="5 channels, but the run was fitted on 3"):
        read(tmp_path / "channels.tif", Target((6, 8), channels=3))
    with pytest.raises(InputError, match=r"\(5, 6, 8\), where samples of size \(6, 8\)"):
        read(tmp_path / "pages.tif", Target((6, 8)))


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp"])
def test_a_turned_photograph_sets_the_upright_size(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    samples = read(
        save(tmp_path / f"a.{suffix}", np.rot90(GREY), exif=exif, quality=100)
        if suffix != "tif"
        else save(tmp_path / "a.tif", np.rot90(GREY), exif=exif),
        Target(),
    ).samples
    assert abs(samples[0, 0].astype(int) - GREY).max() < 6


def test_a_huge_header_is_refused_unread(tmp_path):
    save(tmp_path / "wide.png", Image.new("1", (10_000, 10_000)))
    tifffile.imwrite(tmp_path / "deep.tif", shape=(300, 1000, 1000), dtype=np.uint8)
    for name in ("wide.png", "deep.tif"):
        with pytest.raises(InputError, match="limit"):
            read(tmp_path / name, Target())


def test_each_file_is_decoded_once(tmp_path, monkeypatch):
    for name in ("a.png", "b.jpg"):
        save(tmp_path / name)
    decoders, make = [], Image._getdecoder
    monkeypatch.setattr(Image, "_getdecoder", lambda *arguments: decoders.append(1) or make(*arguments))
    read(tmp_path, Target())
    assert len(decoders) == 2


def test_loose_and_unlabelled_files_beside_class_folders(tmp_path):
    for place, name in enumerate(["a/1.png", "b/1.png", "loose.png", "Unlabeled/deep/1.png"]):
        save(tmp_path / name, GREY + place)
    job = gather(Sources(tmp_path), Target())
    assert job.training.labels.tolist() == ["a", "b"] and job.unlabelled.names == ["Unlabeled/deep/1.png", "loose.png"]


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "deep.tif"])
def test_stretching_keeps_the_edges_and_averages_fine_stripes(tmp_path, name):
    wide = np.tile(np.array([0, 200], np.uint8), (80, 200))
    wide[:, :40] = 255
    path = save(tmp_path / name, wide.astype(np.float32) if name == "deep.tif" else wide)
    rows = read(path, Target(size=(10, 10), stretch=True)).samples[0, 0].astype(float)
    assert rows[:, 0].min() > 220 and abs(rows[:, 2:] - 100).max() < 3
    assert read(path, Target(longest_side=100, stretch=True)).shape == (1, 20, 100)


def test_stretching_makes_voxels_cubic(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.ones((32, 32, 4), np.int16), np.diag([1, 1, 8, 1])), tmp_path / "a.nii")
    assert read(tmp_path, Target()).shape == (1, 4, 32, 32)
    assert read(tmp_path, Target(stretch=True)).shape == (1, 16, 16, 16)
