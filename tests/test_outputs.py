"""Nothing of the user's is lost, and what is written is legible, on Windows and macOS too."""

import io
import json
import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from test_cli import QUICK, as_json, assert_refused
from test_instruments import dicom

import plastica as library
from plastica import InputError, cli, files
from plastica.runs import folder, workspace


@pytest.fixture
def run(digit_run, tmp_path):
    return shutil.copytree(digit_run, tmp_path / "run")


@pytest.mark.parametrize("name", ["out.csv", "out.npy", "out.safetensors", "out.png"])
def test_only_our_own_unchanged_output_is_replaced(name, plastica, run, digit_folders, tmp_path):
    data, path = digit_folders / "test" / "one", tmp_path / name
    command = {
        ".csv": ("predict", run, data),
        ".npy": ("embed", run, data),
        ".safetensors": ("export", run),
        ".png": ("inspect", data, *QUICK),
    }[path.suffix] + ("-o", path)
    assert plastica(*command).status == plastica(*command).status == 0
    path.write_bytes(edited := path.read_bytes() + b"checked by hand")
    assert_refused(plastica(*command), "--overwrite")
    assert path.read_bytes() == edited
    assert plastica(*command, "--overwrite").status == 0 and path.read_bytes() != edited
    assert {entry.name for entry in tmp_path.iterdir()} == {"run", name}


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError, match="--overwrite"), files.guarded(tmp_path / "a", overwrite=False) as new:
        new.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"


def test_output_is_made_in_an_ordinary_folder(tmp_path):
    """On Windows, a file keeps the permissions of the folder in which it was made."""
    (tmp_path / "ordinary").mkdir()
    with files.staged(tmp_path / "a") as new:
        new.touch()
        assert new.parent.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def contents(run):
    return {file.name: file.read_bytes() for file in run.iterdir() if file.is_file()}


def replace_run(run):
    with workspace.claim(run, overwrite=True) as space, space.finishing() as new:
        for name in folder.MANIFEST, folder.WEIGHTS, folder.SUMS:
            (new / name).write_text("{}")


@pytest.mark.parametrize("moves", range(11))
@pytest.mark.parametrize("killed", [False, True], ids=["locked", "killed"])
def test_one_whole_run_is_left_wherever_replacing_it_stops(moves, killed, run, monkeypatch):
    old, count, replace = contents(run), iter(range(99)), Path.replace

    def failing(source, destination):
        if (number := next(count)) == moves or (killed and number > moves):
            raise PermissionError(13, "it is used by another process")
        return replace(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        patch.setattr(workspace.Workspace, "check_vacant", lambda _: None)
        try:
            replace_run(run)
        except InputError as error:
            assert "close the program" in str(error)
        else:
            old = dict.fromkeys([folder.MANIFEST, folder.WEIGHTS, folder.SUMS], b"{}")
    if killed:
        with workspace.claim(run, resume=True):
            pass
    assert contents(run) == old and not (run / folder.UNFINISHED).exists()


def test_the_files_that_macos_and_excel_add_are_ignored(run):
    (run / folder.UNFINISHED).mkdir()
    for name in "._unfinished", "unfinished/._lock", "~$label-next.csv":
        (run / name).touch()
    replace_run(run)
    assert (run / folder.SUMS).exists() and not (run / folder.UNFINISHED).exists()


def test_a_finished_run_of_an_earlier_format_has_nothing_to_resume(plastica, run, digit_folders):
    manifest = json.loads((run / folder.MANIFEST).read_text())
    del manifest["notes"]["plan"]["format"], manifest["notes"]["plan"]["recipe"]["tuning"]
    (run / folder.MANIFEST).write_text(json.dumps(manifest | {"format": 2}))
    before, options = contents(run), ("-o", run, "--resume", *QUICK)
    assert plastica("fit", digit_folders / "train", *options).status == 0 and contents(run) == before
    assert_refused(plastica("fit", digit_folders / "test", *options), "another fit")


def recordings(path, order):
    """Two classes that differ only in which channel is loud."""
    for number in range(8):
        columns = np.random.default_rng(number).normal(size=(2, 50)) * np.roll([[1], [9]], number)
        (path / "油水"[number % 2]).mkdir(parents=True, exist_ok=True)
        headings = ",".join(np.array(["left", "right"])[order])
        np.savetxt(
            path / "油水"[number % 2] / f"{number}.csv", columns[order].T, "%.3f", ",", header=headings, comments=""
        )
    return path


def test_a_run_finds_its_channels_by_name_and_answers_legibly(plastica, tmp_path, monkeypatch, no_report):
    data, swapped, run = recordings(tmp_path / "a", [0, 1]), recordings(tmp_path / "b", [1, 0]), tmp_path / "run"
    assert (
        plastica("fit", data, "-o", run).status == plastica("export", run, "-o", tmp_path / "a.safetensors").status == 0
    )
    printed = plastica("predict", run, data).out
    assert (
        plastica("predict", run, swapped).out == plastica("predict", tmp_path / "a.safetensors", swapped).out == printed
    )
    assert_refused(plastica("predict", run, data, "-o", data / "out.csv", "--overwrite"), "inside the data")
    plastica("predict", run, data, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == printed.encode("utf-8-sig")
    monkeypatch.setattr(sys, "stdout", redirected := io.TextIOWrapper(io.BytesIO(), "cp1252", newline=""))
    with pytest.raises(SystemExit):
        monkeypatch.setattr(sys, "argv", ["plastica", "predict", str(run), str(data)])
        cli.main()
    redirected.flush()
    assert redirected.buffer.getvalue() == printed.encode()


def test_no_patient_detail_reaches_the_run(plastica, digits, tmp_path):
    for number, row in enumerate(np.flatnonzero(digits[0].labels < 2)[:24]):
        values = digits[0].samples[row, 0].astype(np.uint16)
        name = "unlabelled" if number > 19 else str(digits[0].labels[row])
        dicom(tmp_path / "data" / name / f"{number}.dcm", values, f"Patient{number // 2}", PatientBirthDate="19510203")
    done = plastica("fit", tmp_path / "data", "-o", tmp_path / "run", "--json", *QUICK)
    assert as_json(done)["cv_accuracy"] > 0.8 and "or its group" in (tmp_path / "run/report.html").read_text("utf-8")
    written = b"".join(contents(tmp_path / "run").values()) + (done.out + done.err).encode()
    assert not [word for word in (b"Patient", b"Roe^", b"19510203") if word in written]


def test_a_run_that_took_scans_for_16_bit_pictures_answers_as_it_did(plastica, tmp_path):
    volumes = np.random.default_rng(0).integers(4000, size=(4, 1, 6, 6, 6), dtype=np.uint16)
    fitted = library.CompetitiveClassifier("fast", settings={"learning.steps": 1}).fit(volumes, [0, 1, 0, 1])
    fitted.save(tmp_path / "run")
    for number, dtype in enumerate(["uint16", "int16", "float32", "uint16"]):
        nibabel.save(nibabel.Nifti1Image(volumes[number, 0].T.astype(dtype), np.eye(4)), tmp_path / f"{number}.nii")
    plastica("embed", tmp_path / "run", tmp_path, "-o", tmp_path / "out.npy")
    assert np.allclose(np.load(tmp_path / "out.npy"), fitted.embed(volumes), atol=1e-4)


@pytest.mark.parametrize(("step", "hot", "dtype"), [(1, 255, "uint8"), (16, 4080, "uint16"), (4, 65535, "uint16")])
def test_format_1_runs_export_with_the_type_of_their_pictures(step, hot, dtype, digits, tmp_path):
    pictures = digits[0].samples[:40].astype(dtype) * step
    pictures[0, 0, 0, 0] = hot
    fitted = library.CompetitiveClassifier("fast", settings={"learning.steps": 1}).fit(pictures, np.arange(40) % 2)
    fitted.save(run := tmp_path / "run")
    manifest = json.loads((run / folder.MANIFEST).read_text())
    del manifest["dtype"]
    (run / folder.MANIFEST).write_text(json.dumps(manifest | {"format": 1}))
    assert folder.read(run).inputs.dtype == dtype


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_group_is_named(missing, digits):
    with pytest.raises(InputError, match="groups: sample 2"):
        library.CompetitiveClassifier().fit(digits[0].samples[:4], [0, 1, 0, 1], groups=[1, 1, missing, 2])
