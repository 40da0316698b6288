"""Each rule's step, worked by hand. Shinozaki's is in test_nn.py."""

import copy
import math

import pytest
import torch
from torch.testing import assert_close

from plastica import CompetitiveClassifier, InputError
from plastica.nn import CompetitiveConv, CompetitiveConv1d, MaxPool, Network, Triangle, WinnerTakesAll
from plastica.nn.rules import RULES, KrotovHopfield, Sanger, SoftHebb

OTHERS = [name for name in RULES if name != "shinozaki"]


def stepped(rule, weights, patch, rate):
    layer = CompetitiveConv1d(len(patch), len(weights), 1, rule=rule, rate=rate)
    layer.weight.copy_(torch.tensor(weights)[..., None])
    Network(layer).learn(torch.tensor(patch)[None, :, None])
    return layer.weight.data[..., 0]


def test_softhebb():
    """u = (2, 0), so with β = ln 3 / 2, y = (3/4, −1/4). Then Δw = 3/4 (1 − 4, 0) and −1/4 (1, 0), of which the largest
    entry is 9/4, and the norms 2 and 5 give the factors 1 and 2."""
    weights = stepped(SoftHebb(math.log(3) / 2), [[2.0, 0], [0, 5]], [1.0, 0], rate=0.9)
    assert_close(weights, torch.tensor([[2 - 0.9, 0], [-0.9 * 2 / 9, 5]]))


def test_krotov_and_hopfield():
    """With p = 3, u = (8, 1, −2). Then Δw = (2 − 16, 1) and −1/2 (2, 1 − 1), and the last unit stays."""
    weights = stepped(KrotovHopfield(delta=0.5, k=2, p=3), [[2.0, 0], [0, 1], [-1, 0]], [2.0, 1], rate=1.4)
    assert_close(weights, torch.tensor([[0.6, 0.1], [-0.1, 1], [-1, 0]]))


def test_sanger():
    """u = (1, 3). The first unit sees (1, 2) − (1, 0), and the second also less 3 (1, 1)."""
    assert_close(stepped(Sanger(), [[1.0, 0], [1, 1]], [1.0, 2], rate=0.1), torch.tensor([[1, 0.2], [0.1, 0.7]]))


@pytest.mark.parametrize("rule", OTHERS)
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_statistics_add_up_and_the_fused_path_is_the_plain_one(rule, dims):
    options = {"dims": dims, "rule": rule, "rate": 0.01}
    whole = Network(
        CompetitiveConv(2, 8, 2, **options),
        WinnerTakesAll(),
        MaxPool(2, 1),
        CompetitiveConv(8, 6, 2, groups=2, **options),
    )
    halves, x = copy.deepcopy(whole), torch.randn(6, 2, *[5] * dims)
    inputs = {0: x, 3: torch.nn.Sequential(*halves[:3])(x)}
    whole.learn(x)
    for place, given in inputs.items():
        halves[place].step(halves[place].statistics(given[:2]) + halves[place].statistics(given[2:]))
    assert_close(whole.state_dict(), halves.state_dict())


def test_a_wide_convolution_on_the_winograd_kernel_is_the_plain_one():
    net, x = Network(CompetitiveConv(64, 72, 3, padding=1), Triangle(0.7), MaxPool(3, 2)), torch.randn(3, 64, 7, 9)
    assert_close(net[:1](x), u := net[0](x), atol=1e-4, rtol=0)
    assert_close(net[1:](u), net[2](net[1](u)))


@pytest.mark.parametrize("rule", OTHERS)
def test_one_key_chooses_the_rule_of_a_recipe(rule, digits):
    fitted, random = (
        CompetitiveClassifier("fast", settings={"learning.rule": rule, "learning.steps": steps}).fit(
            digits[0].samples[:300], digits[0].labels[:300]
        )
        for steps in (12, 0)
    )
    assert type(fitted.network_[1].rule) is RULES[rule]
    assert not torch.allclose(fitted.network_[1].weight, random.network_[1].weight, atol=0.01)
    assert fitted.score(digits[1].samples, digits[1].labels) > 0.85


@pytest.mark.parametrize(
    ("rule", "message"), [("hebb", "no rule"), ("sanger(1)", "arguments"), ("krotov-hopfield(1, 1)", "whole k")]
)
def test_a_mistaken_rule_is_named(rule, message):
    with pytest.raises(InputError, match=message):
        CompetitiveConv(1, 1, 1, rule=rule)
