import io
import pickle
import zipfile

import numpy as np
import pytest
from test_cli import QUICK, as_json, assert_refused

from plastica import InputError
from plastica.data import Target, read, storage
from plastica.data.job import gather
from plastica.data.sources import Sources

PICTURES = np.random.default_rng(0).integers(256, size=(9, 3, 12, 10), dtype=np.uint8)


def saved(path, array):
    np.save(path, array)
    return path


@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, lambda x: x.astype(">u2"), lambda x: np.moveaxis(x, 1, -1)]
)
def test_every_form_gives_the_same_rows(form, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_BYTES_IN_MEMORY", 0)
    np.savez_compressed(tmp_path / "a.npz", form(PICTURES))
    for path in (saved(tmp_path / "a.npy", form(PICTURES)), tmp_path / "a.npz"):
        samples = read(path, Target()).samples
        assert isinstance(samples, storage.Lazy)
        for rows in (3, slice(2, 7), np.array([8, 0, 1, 1])):
            assert np.array_equal(samples[rows], PICTURES[rows])


def test_a_layout_is_announced_or_asked_for(tmp_path, caplog):
    assert read(saved(tmp_path / "grey.npy", np.ones((5, 28, 28))), Target()).shape == (1, 28, 28)
    assert "read as NHW" in caplog.text and "--layout" in caplog.text
    with pytest.raises(InputError, match="--layout NCL or --layout NLC or --layout NHW"):
        read(saved(tmp_path / "odd.npy", np.ones((5, 20, 30))), Target())
    assert read(tmp_path / "odd.npy", Target(layout="NLC")).shape == (30, 20)


def test_grey_and_colour_convert_only_where_that_is_exact(tmp_path):
    grey, target = PICTURES[:, 0], Target((12, 10), channels=3)
    assert np.array_equal(read(saved(tmp_path / "a.npy", grey), target).samples[:], PICTURES[:, [0, 0, 0]])
    assert read(saved(tmp_path / "a.npy", PICTURES[:, [0, 0, 0]]), Target((12, 10), channels=1)).shape == (1, 12, 10)
    assert read(saved(tmp_path / "a.npy", PICTURES), Target((12, 10), channels=1)).shape == (3, 12, 10)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


def test_pickles_and_false_headers_are_refused(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Trap()))
    (tmp_path / "renamed.npy").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "objects.npz", images=np.array([[Trap()]]))
    np.savez(tmp_path / "keys.npz", a=PICTURES, b=PICTURES)
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (10**9, 64, 64)}
    )
    (tmp_path / "huge.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.write(tmp_path / "huge.npy", "x.npy")
    saved(tmp_path / "objects.npy", np.array([[Trap()]]))
    causes = {
        "a.pkl": "pickle",
        "renamed.npy": "magic",
        "keys.npz": "holds a, b",
        "huge.npy": "shorter",
        "huge.npz": "shorter",
    }
    for name, cause in (causes | {"objects.npy": "never unpickled", "objects.npz": "never unpickled"}).items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read(tmp_path / name, Target())


def test_labels_for_an_array(tmp_path):
    data, labels = saved(tmp_path / "x.npy", PICTURES), [0, 1, 2, 0, 1, 2, 0, 1, 2]
    (tmp_path / "column.csv").write_text("digit\n" + "\n".join(map(str, labels)))
    (tmp_path / "keyed.csv").write_text("label,index\n" + "\n".join(f"{labels[row]},{row}" for row in range(8, -1, -1)))
    for table in (saved(tmp_path / "y.npy", labels), tmp_path / "column.csv", tmp_path / "keyed.csv"):
        assert gather(Sources(data, labels=table), Target()).training.labels.astype(int).tolist() == labels


def test_nan_names_its_sample(plastica, tmp_path):
    pictures = PICTURES / 255
    pictures[4, 0, 0, 0] = np.inf
    np.savez(tmp_path / "a.npz", x=pictures, y=np.arange(9) % 2)
    assert_refused(plastica("fit", tmp_path / "a.npz", "-o", tmp_path / "run"), "sample 4 holds NaN or inf")


def test_medmnists_splits_with_several_labels_for_a_sample(plastica, digits, tmp_path):
    arrays = {}
    for split, data, rows in (
        ("train", digits[0], slice(300)),
        ("val", digits[0], slice(300, 320)),
        ("test", digits[1], slice(100)),
    ):
        labels = data.labels[rows]
        arrays |= {
            f"{split}_images": data.samples[rows, 0],
            f"{split}_labels": np.stack([labels % 2, labels > 4, labels > 9], 1).astype(np.uint8),
        }
    np.savez_compressed(file := tmp_path / "med.npz", **arrays)
    fitted = as_json(plastica("fit", file, "-o", tmp_path / "run", "--json", *QUICK))
    assert fitted["samples"] == 300 and fitted["auc"] > 0.97 and fitted["accuracy"] > 0.93
    assert as_json(plastica("evaluate", tmp_path / "run", file, "--json"))["auc"] == fitted["auc"]
    rows = [
        line.split(",") for line in plastica("predict", tmp_path / "run", file, "--split", "test").out.splitlines()[1:]
    ]
    expected = [";".join(map(str, np.flatnonzero(row))) for row in arrays["test_labels"]]
    right = np.mean([row[1] == label for row, label in zip(rows, expected, strict=True)])
    assert right > 0.85 and np.mean([float(row[2]) for row in rows]) == pytest.approx(right, abs=0.08)
