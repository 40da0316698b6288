"""Files that each hold one signal: tables as loggers and people write them, sounds, EDF and arrays."""

import numpy as np
import pytest
import soundfile

from plastica import InputError
from plastica.data import Target, read

VALUES = np.random.default_rng(0).normal(size=(40, 2)).round(3)
ONE = Target(layout="NLC")


def logged(path, above="left,right", row="{a},{b}", below="", change=str, encoding="utf-8"):
    rows = [row.format(a=a, b=b, step=step, wrapped=step % 16, coarse=step // 3) for step, (a, b) in enumerate(VALUES)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(change("\n".join([above, *rows, below])).encode(encoding))
    return path


FORMS = {
    "no headings": {"above": ""},
    "other order and case": {"above": "Right , LEFT", "row": "{b},{a}"},
    "a clock in any language": {"above": "aika,left,right", "row": "{step}.5,{a},{b}"},
    "a clock with no heading": {"above": "", "row": "{step},{a},{b}"},
    "a counter that wraps": {"above": "SampleIndex,left,right", "row": "{wrapped},{a},{b}"},
    "pandas' index and dates": {"above": ",Date,left,right", "row": "{step},01.02.2024,{a},{b}"},
    "R's row names": {"row": '"{step}",{a},{b}'},
    "ids, labels and text": {"above": "subject_id,left,right,label,mood", "row": "7,{a},{b},1,calm"},
    "settings": {"above": "Rate,250\nGain,2\nDevice,A\n\nleft,right"},
    "padded settings": {"above": "Rate,250,\nRun,3,\nGain,2,\ntime,left,right", "row": "9:{step},{a},{b}"},
    "groups and units": {"above": "Hands,\nleft,right\nmV,m/s"},
    "a coarse clock": {"above": "kello,left,right", "row": "{coarse},{a},{b}"},
    "a rare remark": {
        "above": "left,right,remark",
        "change": lambda text: text.replace(f"{VALUES[5, 1]}\n", f"{VALUES[5, 1]},bump\n"),
    },
    "NumPy's headings": {"above": "# right left", "row": "{b} {a}"},
    "a wide title": {"above": "Logger,Site,Shift\nleft,right"},
    "many settings": {"above": "gain: 1\n" * 60 + "left,right"},
    "statistics": {"above": "time,left,right", "row": "9:{step},{a},{b}", "below": "Min,1,2\nMax,3,4\nGesamt,5,6"},
    "a footer": {"below": "\nEnd of data"},
    "a total": {"above": "time,left,right", "row": "9:{step},{a},{b}", "below": "Total,1.5,2.5"},
    "a count": {"below": "Rows,40"},
    "bare separators below": {"row": "{a},{b},", "below": ",,\n,,"},
    "German": {"change": lambda text: text.replace(",", ";").replace(".", ",")},
    "spaces": {"change": lambda text: text.replace(",", "   ")},
    "typographic minus": {"change": lambda text: text.replace("-", "−")},
    "doubled line ends": {"change": lambda text: text.replace("\n", "\r\r\n")},
    "UTF-16": {"change": lambda text: text.replace(",", "\t"), "encoding": "utf-16"},
    "a code page": {"above": "Messung bei 20 °C\nleft,right", "encoding": "cp1252"},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_recording(form, tmp_path):
    logged(tmp_path / "a.csv")
    logged(tmp_path / "b.csv", **FORMS[form])
    data = read(tmp_path, Target())
    assert np.array_equal(data.samples[:], [VALUES.T] * 2) and data.headings == ("left", "right")


def test_the_runs_channels_are_found_by_name(tmp_path, caplog):
    path = logged(tmp_path / "a.csv", "ramp,left,noise,right", "{step},{a},{a},{b}")
    data = read(path, Target((40,), channels=2, layout="NLC", headings=("right", "ramp")))
    assert np.array_equal(data.samples[0], [VALUES[:, 1], range(40)]) and "column noise" in caplog.text
    with pytest.raises(InputError, match="its channels are left, noise, right, where left, middle are needed"):
        read(path, Target((40,), channels=2, layout="NLC", headings=("left", "middle")))


def test_a_run_without_names_keeps_the_columns_that_it_was_fitted_on(tmp_path):
    path = logged(tmp_path / "a.csv", "time,left,right,label", "{step},{a},{b},1")
    assert read(path, Target((40,), channels=3, layout="NLC")).samples[0][:, 0].tolist() == [*VALUES[0], 1]


@pytest.mark.parametrize("above", ["Force", ""])
def test_one_column_with_decimal_commas(above, tmp_path):
    path = logged(tmp_path / "a.csv", above, "{a}", change=lambda text: text.replace(".", ","))
    assert np.array_equal(read(path, ONE).samples[0], VALUES.T[:1])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n1,5\n,\n\n3,4\n", [[1, np.nan, 3], [5, np.nan, 4]]),
        ("a\n1\n\n3\n", [[1, np.nan, 3]]),
        ("time,a\n0,5\n1,1\n,\n2,4\n,\n4,2\n5,0\n", [[5, 1, 4, np.nan, 2, 0]]),
    ],
)
def test_an_empty_row_is_a_gap_unless_the_clock_says_otherwise(content, expected, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    assert np.array_equal(read(tmp_path / "a.csv", ONE).samples[0], expected, equal_nan=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("time,a\n", "no rows of numbers"),
        ("time,a\n9:00,#VALUE!\n9:01,2\n9:02,1\n", "'#VALUE!' in row 2, column a"),
        ("a,b\nabout 3,1\n2,2\n3,1\n1,1\n", "'about 3' in row 2, column a"),
        ("a\tb\n987\t1\n1,234\t2\n", "'1,234' in row 3"),
        ("a,b\n1,5,2,25\n3,5,1,75\n", "4 columns under 2 headings"),
    ],
)
def test_a_fault_is_named(content, message, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv", ONE)


def test_rows_of_signals_match_by_heading_too(tmp_path):
    (tmp_path / "Train.csv").write_text("label,site,early,late\nup,x,1.5,2\ndown,y,4,3\n")
    (tmp_path / "TEST.csv").write_text("late,early,label\n6,5,up\n")
    data = read(tmp_path, Target())
    assert data.samples[:][:, 0].tolist() == [[1.5, 2], [4, 3], [5, 6]]
    assert data.splits.tolist() == ["train", "train", "test"]


def test_parquet_recordings(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    logged(tmp_path / "a.csv")
    columns = {"when": np.arange(40).astype("datetime64[s]"), "right": VALUES[:, 1], "left": VALUES[:, 0]}
    parquet.write_table(pyarrow.table(columns), tmp_path / "b.parquet")
    assert np.array_equal(read(tmp_path, Target()).samples[:], [VALUES.T] * 2)


def test_one_array_for_each_signal(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    np.save(tmp_path / "b.npy", VALUES.T[:, :30])
    samples = read(tmp_path, Target()).samples
    assert np.array_equal(samples[0], VALUES.T) and np.array_equal(samples[1][:, :30], VALUES.T[:, :30])
    assert np.array_equal(read(tmp_path / "a.npy", Target((40,), channels=2)).samples[:], [VALUES.T])


def test_sounds_with_wrong_lengths_in_their_headers(tmp_path):
    tone = np.sin(np.arange(9000) / 3) / 2
    for name in "cut.wav", "piped.wav", "piped.flac":
        soundfile.write(tmp_path / name, tone, 8000)
    wav, flac = (bytearray((tmp_path / f"piped.{suffix}").read_bytes()) for suffix in ("wav", "flac"))
    (tmp_path / "cut.wav").write_bytes(wav[:9000])
    wav[40:44], flac[22:26] = b"\xff" * 4, bytes(4)
    (tmp_path / "piped.wav").write_bytes(wav)
    (tmp_path / "piped.flac").write_bytes(flac)
    data = read(tmp_path, Target(), skip_bad=True)
    assert abs(data.samples[:] - tone).max() < 1e-4 and len(data) == 2
    assert "cut short" in data.skipped[str(tmp_path / "cut.wav")]


def test_edf_and_bdf_share_channels_units_and_rate(tmp_path):
    edfio = pytest.importorskip("edfio")

    def channel(kind, label, rate, unit="uV"):
        wave = 30 + 50 * np.sin(np.arange(4 * rate) / rate * (6 if label == "Cz" else 9))
        return kind(wave / (1000 if unit == "mV" else 1), rate, label=label, physical_dimension=unit)

    for name in "a.edf", "cut.edf":
        signals = [channel(edfio.EdfSignal, "Cz", 100), channel(edfio.EdfSignal, "Fz", 50)]
        edfio.Edf(signals, annotations=[edfio.EdfAnnotation(1, None, "blink")]).write(tmp_path / name)
    signals = [channel(edfio.BdfSignal, label, 200, "mV") for label in ("Status", "Fz", "Cz")]
    edfio.Bdf(signals).write(tmp_path / "b.bdf")
    (tmp_path / "cut.edf").write_bytes((tmp_path / "a.edf").read_bytes()[:-500])
    data = read(tmp_path, Target(sampling_rate=100), skip_bad=True)
    assert (data.headings, data.sampling_rate, data.rate, len(data.skipped)) == (("Cz", "Fz"), 100, None, 1)
    assert abs(data.samples[:] - (30 + 50 * np.sin(np.outer([6, 9], np.arange(400) / 100))))[..., 10:-10].max() < 0.2
