"""Runs only where there is a GPU."""

import numpy as np
import pytest
import torch
from support import fit

from plastica.recipes import catalogue
from plastica.runs import folder as runs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
PAPER = ["layers.1.size=2", "layers.1.stride=1", "learning.steps=600", "readout.steps=1000"]


@pytest.mark.parametrize(("name", "changes"), [("default", []), ("paper-mnist-tuned", PAPER)])
def test_a_gpu_run_gives_the_same_labels_on_a_processor(digits, tmp_path, name, changes):
    training, test = digits
    model, *_ = fit(catalogue.load(name, changes), training.subset(np.arange(400)), test, training, device="cuda")
    runs.write(model, tmp_path)
    assert model.history.scores["accuracy"] > 0.8
    assert np.mean(runs.read(tmp_path).outputs(test).argmax(1) == model.outputs(test).argmax(1)) > 0.98
