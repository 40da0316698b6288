"""Runs and exports saved by a released version must open in every later one. Never regenerate these: add new ones."""

from pathlib import Path

import numpy as np
import pytest
from support import needs_onnx

import plastica

RUNS = Path(__file__).parent / "runs"
CLASSIFIERS = ["format-1-default", "format-1-paper", "format-1-backprop", "format-2-binary", "format-2-ensemble"]


@pytest.mark.parametrize(
    "name",
    [
        *CLASSIFIERS,
        "format-3-tuned",
        "format-4-network",
        "format-2-binary.safetensors",
        pytest.param("format-2-binary.onnx", marks=needs_onnx),
    ],
)
def test_a_released_run_gives_its_old_answers(name, digits):
    chances = plastica.load(RUNS / name).predict_proba(digits[1].samples[:5])
    assert np.allclose(chances, np.loadtxt((RUNS / name).with_suffix(".txt")), atol=1e-3)


@pytest.mark.parametrize("name", ["format-2-signals", "format-2-audio", "format-3-signals"])
def test_a_released_regression_gives_its_old_numbers(name, digits):
    numbers = plastica.load(RUNS / name).predict(digits[1].samples[:5].reshape(5, -1))
    assert np.allclose(numbers, np.loadtxt(RUNS / f"{name}.txt"), atol=0.05)


def test_a_released_run_on_pictures_gives_its_old_answers_and_learns_on(digits):
    X, y = digits[1].samples[:5].repeat(4, 2).repeat(5, 3), digits[1].labels[:5]
    classifier = plastica.load(RUNS / "format-4-pictures")
    assert np.allclose(classifier.predict_proba(X), np.loadtxt(RUNS / "format-4-pictures.txt"), atol=1e-3)
    assert set(classifier.partial_fit(X, y).classes_) == {0, 1, 2, *y}
