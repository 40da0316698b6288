"""Places where the package must work: threads, workers, and an install that cannot be written to."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch

import plastica

CHANGES = {
    "fast": {"learning.steps": 2},
    "paper-mnist-backprop": {"layers.0.padding": 2, "layers.2.padding": 2, "readout.steps": 20},
}


def answers(recipe, x, y):
    return plastica.CompetitiveClassifier(recipe, settings=CHANGES[recipe]).fit(x, y).predict_proba(x)


@pytest.mark.parametrize("recipe", CHANGES)
def test_two_threads_at_once_leave_the_process_as_it_was(recipe, digits):
    job = recipe, digits[0].samples[:60], digits[0].labels[:60]
    before = torch.get_num_threads(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    with ThreadPoolExecutor(2) as pool:
        for chances in pool.map(answers, *zip(job, job, strict=True)):
            assert np.allclose(chances, answers(*job), atol=1e-5)
    assert before == (torch.get_num_threads(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist())


def test_workers(digit_run, digits):
    classifier, x = plastica.load(digit_run), digits[1].samples[:8].repeat(2, 2).repeat(2, 3)
    expected = classifier.embed(x)
    loader = torch.utils.data.DataLoader(
        x,
        8,
        num_workers=1,
        collate_fn=lambda rows: classifier.embed(np.stack(rows)),
        multiprocessing_context="fork",
        timeout=60,
    )
    (pooled,) = joblib.Parallel(2)([joblib.delayed(classifier.embed)(x)])
    assert np.allclose(next(iter(loader)), expected, atol=1e-5) and np.allclose(pooled, expected, atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is named as on Linux")
def test_kernels_are_cached_for_the_user_where_the_package_cannot_be_written_to(tmp_path):
    package = shutil.copytree(
        Path(plastica.__file__).parent, tmp_path / "plastica", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "kernels/cpu/__pycache__").touch()
    program = "import torch; from plastica.kernels import cpu; print(cpu.count_wins(torch.tensor([1, 1]), 2).tolist())"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | {
        "XDG_CACHE_HOME": str(tmp_path / "cache")
    }
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "[0, 2]\n" and list((tmp_path / "cache").rglob("*.nbi"))


def test_kernels_compile_where_nothing_can_be_written_to(monkeypatch):
    from numba.core.caching import CacheImpl

    from plastica.kernels.cpu.threads import kernel

    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert kernel(lambda x: x + 1)(2) == 3
