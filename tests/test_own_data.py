"""The whole job on an untidy folder with a spreadsheet."""

import csv
import html.parser
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from test_cli import QUICK, as_json, assert_refused

from plastica.runs import folder as runs

NAMES = ["<script>alert(1)</script>", "=1+1", "007"]


@pytest.fixture
def own(digits, tmp_path):
    """120 pictures of three digits, of which 45 are in the table; two copies, and two broken files."""
    rows, table = np.flatnonzero(digits[0].labels < 3)[:120], [["File", "Patient", "Class"]]
    for place, row in enumerate(rows):
        (path := tmp_path / "data" / f"day {place % 2}" / f"{place}.PNG").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits[0].samples[row, 0]).resize((16 + 4 * (place % 5 == 0),) * 2).save(path)
        table += [[str(place), f"p{place // 3}", NAMES[digits[0].labels[row]]]] * (place < 45)
    shutil.copy(tmp_path / "data/day 0/0.PNG", tmp_path / "data/copy.png")
    (tmp_path / "data/empty.jpg").touch()
    (tmp_path / "data/half.png").write_bytes(path.read_bytes()[:70])
    with (tmp_path / "labels.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(table)
    return tmp_path / "data", "--labels", tmp_path / "labels.csv"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_inspect(plastica, own, digit_folders, tmp_path):
    before = sorted(own[0].rglob("*"))
    (tmp_path / "test" / "007").mkdir(parents=True)
    shutil.copy(own[0] / "day 1/1.PNG", tmp_path / "test/007/again.png")
    facts = as_json(plastica("inspect", *own, "--test", tmp_path / "test", "--json", "-o", tmp_path / "sheet.png"))
    assert (facts["samples"], facts["labelled"], facts["unlabelled"], set(facts["classes"])) == (
        122,
        45,
        76,
        set(NAMES),
    )
    assert facts["sizes"] == {"16×16": 97, "20×20": 25} and facts["depths"] == {"1 × uint8": 122}
    assert list(facts["unreadable"]) == ["data/empty.jpg", "data/half.png"]
    assert facts["duplicates"] == [["day 0/0.PNG", "copy.png"]]
    assert facts["duplicates_in_test"] == [["day 1/1.PNG", "test/007/again.png"]]
    assert 0 < facts["fit_seconds"] < 600 and 0 < facts["fit_memory_gb"] < 2
    assert np.asarray(Image.open(facts["contact_sheet"])).std() > 20 and sorted(own[0].rglob("*")) == before
    assert "half.png" in plastica("inspect", own[0], "-o", tmp_path / "other.png").out
    assert_refused(plastica("inspect", own[0], "-o", own[0] / "sheet.png"), "inside the data")


def test_from_a_table_to_a_report_and_more_labels(plastica, own, tmp_path):
    run = tmp_path / "run"
    stopped = plastica("fit", *own, "-o", run, *QUICK)
    assert stopped.status == 2 and "empty.jpg" in stopped.err and "half.png" in stopped.err and not run.exists()
    facts = as_json(plastica("fit", *own, "-o", run, "--skip-bad", "--group", "patient", "--json", *QUICK))
    assert (facts["samples"], facts["unlabelled"], len(facts["skipped"])) == (45, 76, 2) and "accuracy" not in facts
    assert facts["cv_interval"][0] < facts["cv_balanced_accuracy"] and facts["cv_balanced_accuracy"] > 0.85
    page = Page((run / "report.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags and NAMES[0] in page.text and all(link.startswith("data:") for link in page.links)
    for part in (
        "AUC",
        "random filters",
        "raw pixels",
        "majority",
        "Confusion",
        "number of labels",
        "wins",
        "Dead",
        "map",
        "next",
    ):
        assert part in page.text
    assert str(tmp_path) not in (run / "run.json").read_text() + page.text

    with (run / "label-next.csv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert (
        rows[0] == ["sample", "label", "patient"] and [row[1] == "" for row in rows[1:]] == [True] * 48 + [False] * 45
    )
    rows[1][1:] = "007", "new"
    with (run / "label-next.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    again = "fit", own[0], "--labels", run / "label-next.csv", "--skip-bad", "--from", run, "--json"
    assert_refused(plastica(*again, "-o", run, "--overwrite"), "has been edited")
    assert as_json(plastica(*again, "-o", tmp_path / "second"))["samples"] == 46
    second = runs.read(tmp_path / "second")
    assert second.classes.tolist() == sorted(NAMES) and second.history.sources["columns"] == [None, "patient"]
    (plain := tmp_path / "plain.csv").write_text("".join(f"{name},{label}\n" for name, label, _ in rows), "utf-8")
    assert "grouped" not in (done := plastica(*again[:3], plain, *again[4:], "-o", tmp_path / "third")).err
    assert as_json(done)["samples"] == 46
    assert as_json(plastica("evaluate", run, *own, "--skip-bad", "--json"))["samples"] == 45
    assert_refused(plastica("predict", run, own[0], "--skip-bad", "-o", own[2]), "--overwrite")


def test_predict_takes_many_files_in_sorted_order(plastica, digit_run, digit_folders):
    files, folder = sorted((digit_folders / "test/zero").iterdir())[:2], digit_folders / "test/two"
    lines = plastica("predict", digit_run, files[1], folder, files[0]).out.splitlines()[1:]
    assert [line.split(",")[0] for line in lines] == list(map(str, [*sorted(folder.iterdir()), *files]))
    assert lines[-1].split(",")[1:] == plastica("predict", digit_run, files[1]).out.split()[1].split(",")[1:]


def test_copies_of_test_samples_are_not_trained_on(plastica, digit_folders, tmp_path, no_report):
    shutil.copytree(digit_folders, tmp_path / "data")
    clean = as_json(plastica("fit", tmp_path / "data", "-o", tmp_path / "clean", "--json", *QUICK))
    shutil.copy(next((tmp_path / "data/test/one").iterdir()), tmp_path / "data/train/one/copy.png")
    done = plastica("fit", tmp_path / "data", "-o", tmp_path / "run", "--json", *QUICK)
    assert "1 samples are left out" in done.err and as_json(done)["accuracy"] == clean["accuracy"]
    assert (tmp_path / "run" / runs.WEIGHTS).read_bytes() == (tmp_path / "clean" / runs.WEIGHTS).read_bytes()


def test_twelve_bits_and_imbalance(plastica, digits, tmp_path):
    rows = np.concatenate([np.flatnonzero(digits[0].labels == digit)[:count] for digit, count in ((3, 95), (8, 5))])
    for row in rows:
        (folder := tmp_path / "data" / str(digits[0].labels[row])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits[0].samples[row, 0].astype(np.uint16) * 16).save(folder / f"{row}.tif")
    done = plastica("fit", tmp_path / "data", "-o", tmp_path / "run", "--json", *QUICK)
    facts = as_json(done)
    assert facts["cv_majority_accuracy"] == 0.95 and facts["cv_auc"] > 0.95 and "class_weight=balanced" in done.err
    assert json.loads((tmp_path / "run/run.json").read_text())["notes"]["plan"]["labelled"]["shape"] == [100, 1, 8, 8]


def test_a_fit_too_large_for_memory_is_refused_with_its_estimate(plastica, digit_folders, tmp_path, monkeypatch):
    monkeypatch.setattr("plastica.memory.available", lambda: 10**9)
    wide = "--set", "self_sizing=false", "--set", "layers.0.components=8", "--set"
    for units, work in (100_000, "this fit needs about"), (5_000_000, "the network needs about"):
        refused = plastica(
            "fit", digit_folders / "train", "-o", tmp_path / "run", *QUICK, *wide, f"layers.5.units={units}"
        )
        assert_refused(refused, work)
        assert "1.0 GB is free" in refused.err


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        ((2, 1, 8, 8), QUICK),
        ((12, 1, 6, 6, 6), QUICK),
        (
            (12, 1, 8, 8),
            ["--recipe=small-cnn", "--set=readout.least_steps=2", "--set=readout.epochs=1", "--set=members=[[], []]"],
        ),
        ((12, 1, 16, 16), ["--recipe=paper-mnist", "--set=learning.steps=2", "--set=readout.steps=2"]),
    ],
    ids=["two samples", "volumes", "ensemble", "winners"],
)
@pytest.mark.parametrize("brightest", [1, 256], ids=["blank", "noise"])
def test_any_run_gets_a_report(shape, changes, brightest, plastica, tmp_path):
    pictures = np.random.default_rng(0).integers(brightest, size=shape, dtype=np.uint8)
    np.savez(tmp_path / "data.npz", x=pictures, y=np.arange(len(pictures)) % 2)
    facts = as_json(plastica("fit", tmp_path / "data.npz", "-o", tmp_path / "run", "--json", *changes))
    page = Page((tmp_path / "run" / runs.REPORT).read_text(encoding="utf-8"))
    assert (
        "Filters" in page.text and "nan" not in page.text and ("cv_accuracy" in facts) != ("no accuracy" in page.text)
    )
