"""Runs saved by a released version must open in every later one. Never regenerate these: add new ones."""

from pathlib import Path

import numpy as np
import pytest

import plastica

RUNS = Path(__file__).parent / "runs"


@pytest.mark.parametrize("name", ["format-1-default", "format-1-paper", "format-1-backprop"])
def test_a_released_run_gives_its_old_answers(name, digits):
    chances = plastica.load(RUNS / name).predict_proba(digits[1].samples[:5])
    assert np.allclose(chances, np.loadtxt(RUNS / f"{name}.txt"), atol=1e-3)
