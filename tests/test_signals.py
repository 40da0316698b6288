"""Signals and sound: the kernel, the readers, windows and regression."""

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EXPORT
from test_cli import as_json, assert_refused
from torch.testing import assert_close

import plastica as library
from plastica import CompetitiveClassifier, CompetitiveRegressor, InputError, constraints
from plastica.data import Dataset, Target, read, signals
from plastica.data.job import gather
from plastica.data.sources import Sources
from plastica.kernels import reference
from plastica.nn import CompetitiveConv, Network, Spectrogram, WinTally
from plastica.report.filters import filters_of, sheet

NAN = np.nan


def waves(count, lengths=(60, 90), channels=1, seed=0):
    """Noisy sines of two frequencies."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    times = [np.arange(random.integers(*lengths)) + random.uniform(0, 50, (channels, 1)) for _ in labels]
    return [
        np.sin(t * (0.3 + 0.3 * label)) + random.normal(0, 0.3, t.shape) for t, label in zip(times, labels, strict=True)
    ], labels


def padded(rows):
    return torch.tensor(signals.Ragged(rows)[:]).float()


@settings(max_examples=15)
@given(
    channels=st.integers(1, 4),
    longest=st.integers(2, 70),
    segments=st.integers(1, 4),
    dilation=st.integers(1, 20),
    smoothed=st.booleans(),
)
def test_the_tally_kernel_gives_the_reference(channels, longest, segments, dilation, smoothed):
    network = Network(WinTally(channels, [1, dilation], 8, segments=segments, smoothed=smoothed), steps=1).fit(
        [torch.randn(9, channels, 99)]
    )
    x = padded([np.random.default_rng(length).normal(size=(channels, length)) for length in (longest, longest // 2, 1)])
    assert torch.isclose(network(x) ** 2, network[0](x) ** 2, atol=1e-4).float().mean() > 0.99


def test_a_smoothed_line_by_hand():
    x, times = torch.tensor([[[3.0, 6, 0, 9, NAN]]]), torch.arange(-1, 5)
    sums, length = reference.running_sums(x), reference.lengths(x)
    assert reference.line(sums, length, times, 3, 0).flatten().tolist() == [0, 3, 3, 5, 3, 0]
    assert reference.line(sums, length, times, 3, 1).flatten().tolist() == [0, 0, 2, -2, 0, 0]


def test_tallies_by_hand():
    layer = WinTally(1, [2], 8, subspace=9, segments=1)
    layer.mixes.fill_(1)
    layer.conv.weight.zero_()
    layer.conv.weight[0, 4], layer.conv.weight[1, 5] = 1, 1
    wins, strengths, losses = Network(layer)(torch.tensor([[[1.0, -2, 4, -1]]]))[0, :192].view(3, 8, 8)[..., 0] ** 2 * 4
    # Unit 0 answers 1, −2, 4, −1; unit 1, two places ahead, 4, −1, 0, 0; all others 0.
    assert_close([wins[:3], strengths[:3], losses[:3]], list(torch.tensor([[1.0, 2, 1], [4, 4, 0], [2, 1, 1]])))


@pytest.mark.parametrize(
    "layer", [WinTally(2, [1, 3, 18], 8, smoothed=True), Spectrogram(8, 6, 16, 8000)], ids=["tally", "spectrogram"]
)
def test_padding_never_counts(layer):
    rows = waves(3, (20, 200), channels=2)[0]
    network = Network(layer, steps=1).fit([padded(rows)])
    assert_close(network(padded(rows)), torch.cat([network(padded([row])) for row in rows]), atol=1e-4, rtol=0)


def test_the_groups_learn_from_what_they_later_see():
    layer, x = WinTally(3, [2], 8, subspace=9), torch.randn(1, 3, 30)
    seen = layer.sampled_patches(x).view(16, 9, -1)
    for group, line in ((2, x[0]), (8, torch.nn.functional.pad(x[0].diff(), (0, 1)))):
        patches = torch.nn.functional.pad(layer.mixes[group] @ line, (8, 8)).unfold(0, 17, 1)[:, ::2]
        assert torch.cdist(seen[group].T, patches).amin(1).max() < 1e-2


def test_many_groups_learn_together_as_they_would_apart(monkeypatch):
    x, layers = torch.randn(3, 40, 50), []
    for most in (15, 99):
        monkeypatch.setattr("plastica.nn.rules.shinozaki.MAX_SEPARATE_GROUPS", most)
        layers.append(
            CompetitiveConv(40, 80, (1,), groups=20, rate=1, relative=True, generator=torch.Generator().manual_seed(0))
        )
        for _ in range(2):
            layers[-1].learn(x)
    assert_close(layers[0].state_dict(), layers[1].state_dict())


def test_a_tone_lights_its_band():
    tones = torch.sin(2 * torch.pi * torch.tensor([[[300.0]], [[3000.0]]]) * torch.arange(4000) / 8000)
    mel = np.log1p(np.array([300, 3000]) / 700) / np.log1p(4000 / 700) * 33 - 1
    assert Spectrogram(rate=8000)(tones).mean(3).argmax(2).flatten().tolist() == pytest.approx(mel, abs=0.6)


def test_gaps_are_bridged_and_ends_are_kept():
    batch = np.array([[[NAN, 1, NAN, 3, NAN], [NAN, NAN, NAN, NAN, NAN]]])
    assert np.array_equal(
        signals.fill_gaps(batch, padded=True), [[[1, 1, 2, 3, NAN], [0, 0, 0, 0, NAN]]], equal_nan=True
    )
    with pytest.raises(InputError, match="sample 1 holds NaN"):
        _ = Dataset(np.array([[[1, NAN]], [[NAN, NAN]]])).peak


def test_unequal_multivariate_signals_with_gaps(tmp_path):
    (X, y), (X_test, y_test) = waves(30, channels=3), waves(30, (3, 300), channels=3, seed=1)
    X[0][1, 10:20] = X_test[1][:, 1] = NAN
    classifier = CompetitiveClassifier(settings={"constraint": "ternary"}).fit(
        X, y, unlabelled=waves(70, (40, 120), 3, seed=2)[0]
    )
    assert classifier.score(X_test, y_test) > 0.9 and constraints.check(classifier.network_)
    classifier.save(tmp_path / "run")
    assert np.array_equal(library.load(tmp_path / "run").predict_proba(X_test), classifier.predict_proba(X_test))
    with pytest.raises(InputError, match=r"\(2, "):
        classifier.predict(waves(4, channels=2)[0])


def test_regression_finds_a_frequency():
    random = np.random.default_rng(0)
    y = random.uniform(0.2, 0.8, 200)
    X = np.sin(y[:, None] * np.arange(100) + random.uniform(0, 6, (200, 1))) + random.normal(0, 0.2, (200, 100))
    assert CompetitiveRegressor().fit(X[:100], 1e3 + y[:100]).score(X[100:], 1e3 + y[100:]) > 0.95


ROWS = [[1.5, 2, 3.25], [4, NAN, 6], [7.5, 8, NAN]]
FILES = {
    "ucr.tsv": "1\t1.5\t2\t3.25\n-1\t4\tNaN\t6\n1\t7.5\t8\tNaN\n",
    "plain.csv": "1,1.5,2,3.25\r\n-1,4,,6\r\n\r\n1,7.5,8\r\n",
    "german.csv": "Messung 3\nid;t0;t1;t2;Label\na;1,5;2;3,25;1\nb;4;NA;6;-1\nc;7,5;8;;1\n",
    "pandas.csv": ",0,1,2,label\n0,1.5,2,3.25,1\n1,4,,6,-1\n2,7.5,8,,1\n",
    "plain.ts": "# note\n@problemName x\n@classLabel true 1 -1\n@data\n1.5,2,3.25:1\n4,?,6:-1\n7.5,8:1\n",
    "stamped.ts": "@TimeStamps true\n@classlabel true 1 -1\n@data\n(0,1.5),(2,2),(4,3.25):1\n(0,4),(1,?),(2,6):-1\n"
    "(2020-01-01 00:00:00,7.5),(2020-01-01 00:01:00,8):1\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_text_format_gives_the_same_signals(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode("utf-8-sig"))
    data = read(tmp_path / name, Target())
    assert np.array_equal(data.samples[:][:, 0], ROWS, equal_nan=True) and data.labels.tolist() == ["1", "-1", "1"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ts", "@data\n1,2:3,4\n1,2\n", "line 3 has the shape"),
        ("a.ts", "1,2,3", "no @data"),
        ("a.tsv", "1\t2.5\t3\t4\n1\t2.5\tx\t4\n", "line 2 is not a signal"),
        ("a.csv", "1,2,3\n2,5,6\n", "could be labels or values"),
    ],
)
def test_faults_in_text_are_named(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, Target())


def test_text_that_only_looks_like_a_heading_is_data(tmp_path):
    (tmp_path / "rows.csv").write_text("y,3,1,2\nn,1,5,2\n")
    assert read(tmp_path / "rows.csv", Target()).labels.tolist() == ["y", "n"]
    (tmp_path / "one.csv").write_text("Time,T_inlet\n12:00,21\n12:01,20\n")
    assert read(tmp_path / "one.csv", Target(layout="NLC")).samples[0].tolist() == [[21, 20]]


def test_the_test_signals_length_decides_nothing(plastica, tmp_path):
    (tmp_path / "a_TRAIN.ts").write_text(FILES["plain.ts"])
    (tmp_path / "a_TEST.ts").write_text(FILES["plain.ts"] + "1,2,3,4,5,6:1\n")
    job = gather(Sources(tmp_path), Target())
    assert (job.training.shape, job.test.shape) == ((1, 3), (1, 6))
    assert as_json(plastica("fit", tmp_path, "-o", tmp_path.with_suffix(".run"), "--json"))["samples"] == 3


def test_sound_at_mixed_rates_reads_alike(tmp_path):
    for name, rate, channels in ("a.wav", 8000, 1), ("b.FLAC", 44100, 2), ("c.wav", 8000, 1):
        soundfile.write(
            tmp_path / name, np.sin(np.arange(rate // 4) / rate * 2000)[:, None].repeat(channels, 1) / 2, rate
        )
    (tmp_path / "empty.wav").touch()
    data = read(tmp_path, Target(), skip_bad=True)
    assert (data.rate, data.shape, len(data.skipped)) == (8000, (1, 2000), 1)
    assert abs(data.samples[0] - data.samples[1])[0, 50:-50].max() < 0.01


def test_long_sounds_are_cut_and_stay_whole_in_validation(plastica, tmp_path):
    for place, (sound, label) in enumerate(zip(*waves(10, (2000, 7000)), strict=True)):
        (tmp_path / "data" / str(label)).mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / "data" / str(label) / f"{place}.wav", sound[0] / 4, 4000)
    changes = "--set=input.window=0.5", "--set=learning.steps=3", "--set=layers.6.units=32"
    facts = as_json(plastica("fit", tmp_path / "data", "-o", run := tmp_path / "run", "--json", *changes))
    assert facts["samples"] == 10 < facts["windows"] and facts["cv_accuracy"] == 1
    whole, cut = (
        [line.split(",") for line in plastica("predict", run, tmp_path / "data", *flags).out.split()[1:]]
        for flags in ([], ["--windows"])
    )
    assert (len(whole), len(cut)) == (10, facts["windows"]) and cut[0][3] == "0" and 0.25 <= float(cut[1][3]) <= 0.5
    assert float(whole[0][2]) == pytest.approx(
        np.mean([float(row[2]) for row in cut if row[0] == whole[0][0]]), abs=1e-3
    )
    data = signals.windows(read(tmp_path / "data", Target()), 0.5, 4000)
    assert len(set(zip(data.names, data.clusters, strict=True))) == len(set(data.clusters)) == 10
    assert (
        as_json(plastica("export", run, "-o", tmp_path / EXPORT, "--test", tmp_path / "data", "--json"))["agreement"]
        == 1
    )


def test_a_number_from_a_folder_of_tables(plastica, tmp_path):
    (data := tmp_path / "data").mkdir()
    sizes = np.random.default_rng(0).uniform(1, 5, 40)
    for place, (row, size) in enumerate(zip(waves(40, (20, 24), channels=2)[0], sizes, strict=True)):
        np.savetxt(
            data / f"{place}.csv",
            np.c_[np.arange(row.shape[1]), size * row.T],
            delimiter=",",
            header="Time (s),x,y",
            comments="",
        )
    (data / "labels.csv").write_text(
        "file;size\n" + "".join(f"{place};{size:.2f}\n".replace(".", ",") for place, size in enumerate(sizes[:30]))
    )
    command = (
        "fit",
        data,
        "--labels",
        data / "labels.csv",
        "--task",
        "regression",
        "-o",
        (run := tmp_path / "run"),
        "--json",
    )
    facts = as_json(plastica(*command))
    assert facts["cv_r2"] > 0.7 and "Predicted against true" in (run / "report.html").read_text(encoding="utf-8")
    assert float(plastica("predict", run, data / "35.csv").out.split()[1].split(",")[1]) == pytest.approx(
        sizes[35], abs=1
    )
    exported = as_json(
        plastica("export", run, "-o", tmp_path / EXPORT, "--test", data, "--labels", data / "labels.csv", "--json")
    )
    assert exported["r2"] == pytest.approx(
        as_json(plastica("evaluate", run, data, *command[2:4], "--json"))["r2"], abs=0.01
    )
    (data / "labels.csv").write_text("file;size\n1;1,234\n2;3")
    assert_refused(plastica(*command, "--overwrite"), "could be read two ways")


def test_a_tally_layers_filters_are_drawn_as_curves():
    (filters,) = filters_of(Network(WinTally(1, [1], 8), steps=1).fit([torch.randn(4, 1, 50)]))
    assert filters.shape == (128, 1, 9) and (np.asarray(sheet(filters))[..., 0] == 0).mean() > 0.01
