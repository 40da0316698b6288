import json
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import torch
from test_cli import assert_refused
from test_export import WINNERS

from plastica import CompetitiveClassifier
from plastica.robustness import attacks, corruptions
from plastica.robustness.attacked_model import AttackedModel


class Linear:
    """Its worst change is known."""

    weight = torch.randn(2, 5, 6, generator=torch.Generator().manual_seed(0))

    def margins(self, x, rows):
        return 100 + (x * self.weight).sum((1, 2, 3))


@pytest.mark.parametrize("search", [False, True])
def test_attacks_find_a_linear_models_worst_change_within_their_bounds(search):
    x, rest = torch.rand(3, 2, 5, 6), (slice(0, 3), 0.1, *[2000] * search, torch.Generator())
    found = (attacks.by_search if search else attacks.by_gradient)(Linear(), x, *rest)
    worst = (x - 0.1 * Linear.weight.sign()).clamp(0, 1)
    assert (found - x).abs().max() <= 0.1 + 1e-6 and 0 <= found.min() <= found.max() <= 1
    assert torch.allclose(Linear().margins(found, None), Linear().margins(worst, None), atol=0.05)


def test_blur_is_a_gaussians():
    x = torch.rand(1, 1, 15, 17)
    expected = scipy.ndimage.gaussian_filter(x[0, 0].numpy(), 1.0, truncate=6)
    assert np.allclose(corruptions.blurred(x, 1.0)[0, 0, 5:-5, 5:-5], expected[5:-5, 5:-5], atol=1e-4)


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x * np.uint16(200), lambda x: x / 10 - 3])
def test_a_subject_answers_as_its_run_does(digits, form):
    X, y = form(digits[0].samples[:60]), digits[0].labels[:60]
    fitted = CompetitiveClassifier("fast", settings={"input.mirror": "always", "learning.steps": 1}).fit(X, y)
    subject = AttackedModel(fitted._model, fitted._labelled(fitted._data_for(fitted._model, X), y))
    for x in subject.values, subject.values.clone().requires_grad_():
        assert np.allclose(subject.logits(x).softmax(1).detach(), fitted.predict_proba(X), atol=2e-3)


def test_a_network_of_winners_falls_to_attacks_that_need_no_gradient_of_its_own(digits):
    X, y = digits[0].samples[:500], digits[0].labels[:500]
    changes = {key: int(value) for key, value in (change.split("=") for change in WINNERS)}
    hard = CompetitiveClassifier("paper-mnist-tuned", settings=changes).fit(X, y)
    attack = partial(hard.robustness, digits[1].samples, digits[1].labels, epsilon=0.15, samples=40)
    # One query makes a change of the same size with no search, so it is the control.
    got, blind = attack(queries=100), attack(queries=1)
    assert got["clean"] > 0.6 and got["search attack"] < blind["search attack"] - 0.2
    assert got["every attack"] <= min(share for name, share in got.items() if "attack" in name)
    assert got["blur 2.0"] < got["clean"]


def test_an_attack_transfers_between_smooth_networks(digits):
    X, y = digits[0].samples[:500], digits[0].labels[:500]
    victim, surrogate = (CompetitiveClassifier("fast", random_state=seed).fit(X, y) for seed in range(2))
    got = victim.robustness(digits[1].samples, digits[1].labels, [surrogate], epsilon=0.15, samples=40, queries=1)
    assert got["transfer attack 1"] < got["search attack"] - 0.2


def test_the_command(plastica, digit_run, digit_folders):
    command = "robustness", digit_run, digit_folders / "test", "--samples", 10, "--queries", 5
    facts = json.loads(plastica(*command, "--epsilon", 60, "--surrogate", digit_run, "--json").out)
    assert facts["samples"] == 10 and facts["accuracies"]["gradient attack"] < 0.5 < facts["accuracies"]["clean"]
    assert "clean: 100.00%" in (done := plastica(*command)).out and "--surrogate" in done.err
    assert_refused(plastica(*command, "--epsilon", 0), "epsilon")
