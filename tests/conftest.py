import contextlib
import gzip
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from PIL import Image

from plastica import cli, kernels
from plastica.data.digits import demo_digits

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["reference", "cpu"])
def each_backend(request):
    with kernels.reference_only() if request.param == "reference" else contextlib.nullcontext():
        yield


@pytest.fixture(scope="session")
def digits():
    """(training, test)"""
    return demo_digits()


def plain_repr(value):
    """Without addresses, which differ between test workers."""
    return re.sub(r" at 0x\w+", "", repr(value))


def write_idx(path, array, code=0x08):
    header = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    content = header + array.astype(array.dtype.newbyteorder(">")).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.fixture(scope="session")
def digit_folders(digits, tmp_path_factory):
    """The digits 0 to 2 at 16×16 pixels, in train/ and test/ class folders."""
    root = tmp_path_factory.mktemp("digits")
    for split, data in zip(("train", "test"), digits, strict=True):
        for number in np.flatnonzero(data.labels < 3)[:150]:
            folder = root / split / ("zero", "one", "two")[data.labels[number]]
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(data.samples[number, 0]).resize((16, 16)).save(folder / f"{number:04}.png")
    return root


@pytest.fixture(scope="session")
def digit_run(digit_folders, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "run"
    quick = ["--recipe", "fast", "--set", "learning.steps=3"]
    cli.app(["fit", str(digit_folders / "train"), "-o", str(run), *quick], standalone_mode=False)
    return run


@pytest.fixture
def integer_gram(monkeypatch):
    """The Gram kernel takes any size, on any processor."""
    for name, value in ("PAIRS_PAY", True), ("FEWEST_ROWS", 1), ("FEWEST_COLUMNS", 1):
        monkeypatch.setattr(f"plastica.kernels.cpu.gram.{name}", value)


@pytest.fixture
def no_report(monkeypatch):
    for part in "api.runs.study", "report.write":
        monkeypatch.setattr(f"plastica.{part}", lambda *_: None)


@pytest.fixture
def plastica(monkeypatch, capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["plastica", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run
