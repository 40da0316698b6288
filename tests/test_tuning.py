"""Mixed learning."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import fit
from test_export import PAPER
from torch.testing import assert_close

import plastica
from plastica import InputError, constraints
from plastica.evaluation import folds
from plastica.nn import CompetitiveConv, GaussianPool, Network, Rectify, WinnerTakesAll
from plastica.recipes import catalogue

NARROW = ["learning.steps=3", "layers.5.units=8", "layers.1.units=8", "tuning.batch=32"]


def fitted(data, *changes, name="fast", **options):
    return fit(catalogue.load(name, [*NARROW * (name == "fast"), *changes]), data, **options)


@settings(max_examples=12)
@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.sampled_from([3, 32, 45]),
    st.sampled_from([1, 2]),
    st.booleans(),
    st.sampled_from([0.3, 1.0]),
)
def test_the_fused_gradient_is_the_plain_one(grid, units, power, root, span):
    conv = CompetitiveConv(5, units, 1, dims=len(grid)).requires_grad_()
    net = Network(conv, Rectify(0.2, power), GaussianPool(2, 0.4, span, root))
    x = torch.randn(3, 5, *grid, requires_grad=True)
    plain, fused = net(x), net._features(x, differentiable=True)
    slope = torch.randn_like(plain) * (plain > 0.01)
    assert type(fused.grad_fn).__name__ == "RectifiedPoolBackward"
    assert_close(*(torch.autograd.grad(y, [x, conv.weight], slope) for y in (fused, plain)), rtol=1e-3, atol=1e-3)


def test_labels_lift_a_narrow_network(digits):
    training, test = digits
    tiny = "layers=[{type='whiten', kernel=3}, {type='graded', units=4, grid=2}]"
    plain, tuned = (fitted(training, tiny, f"tuning.epochs={epochs}", test=test).model for epochs in (0, 6))
    assert tuned.history.scores["accuracy"] > plain.history.scores["accuracy"] + 0.02
    assert not any(tensor.requires_grad for tensor in tuned.state_dict(keep_vars=True).values())


@pytest.mark.parametrize(
    ("changes", "moved"),
    [
        ([], {0, 1, 3, 4, 5}),
        (["tuning.gradient=0", "layers.5.gradient=1"], {5}),
        (["tuning.gradient=0", "layers.1.competition=0.1", "layers.4.gradient=0.5"], {1, 4}),
    ],
)
def test_each_layer_learns_as_it_is_told(digits, changes, moved):
    data = digits[0].subset(np.arange(100))
    models = [fitted(data, *changes, f"tuning.epochs={epochs}").model for epochs in (0, 1)]
    before, after = (model.learners_by_layer() for model in models)
    assert {place for place in before if not torch.equal(before[place][0].weight, after[place][0].weight)} == moved
    assert_close(after[5][0].weight.flatten(1).norm(dim=1), torch.ones(8))


def test_a_blend_differs_from_both_of_its_parts(digits):
    data, shares = digits[0].subset(np.arange(100)), [(1, 0), (0, 0.1), (1, 0.1)]
    models = [fitted(data, f"tuning.gradient={own}", f"tuning.competition={other}").model for own, other in shares]
    *parts, blend = (model.network[1].weight for model in models)
    assert not any(torch.allclose(blend, part, atol=1e-3) for part in parts)


@pytest.mark.parametrize("constraint", ["none", "ternary"])
def test_gradients_pass_through_the_winners(digits, constraint):
    data, changes = digits[0].subset(np.arange(100)), [*PAPER, f"constraint={constraint}", "tuning.rate=0.2"]
    models = [fitted(data, *changes, f"tuning.epochs={n}", name="paper-mnist-tuned").model for n in (0, 3)]
    before, after = (model.network[0].weight for model in models)
    assert not torch.equal(before, after) and (constraint == "none" or constraints.Ternary().contains(after))


def test_held_out_labels_never_reach_the_features_and_validate_the_run(digits):
    data = digits[0].subset(np.arange(400))
    held_out = folds.tuning_holdout(data.clusters, 0)
    other = copy.copy(data)
    vars(other)["labels"] = np.where(held_out, (data.labels + 1) % 10, data.labels)
    first, second = (fitted(each, "input.mirror=never", "tuning.epochs=2", validate=True) for each in (data, other))
    assert_close(first.model.network.state_dict(), second.model.network.state_dict(), rtol=0, atol=0)
    answers = first.predictions
    assert len(answers.targets) == held_out.sum() == 40 and answers.scores["accuracy"] > 0.7


def test_filters_that_an_optimiser_moved_load_as_they_were():
    net, x = Network(CompetitiveConv(2, 6, 3), WinnerTakesAll()).requires_grad_(), torch.randn(4, 2, 8, 8)
    (net(x) * torch.randn(4, 6, 6, 6)).sum().backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    loaded = Network(CompetitiveConv(2, 6, 3), WinnerTakesAll())
    loaded.load_state_dict(net.state_dict())
    assert torch.equal(loaded(x), net.requires_grad_(False)(x))


def test_tuning_is_refused_where_it_cannot_work(digits):
    for name, change in (
        ("signals", "tuning.epochs=1"),
        ("small-cnn", "tuning.epochs=1"),
        ("fast", "layers.1.gradient=1"),
    ):
        with pytest.raises(InputError, match="tuning"):
            catalogue.load(name, [change])
    with pytest.raises(InputError, match="tuning is for classes"):
        plastica.CompetitiveRegressor("fast", settings={"tuning.epochs": 1}).fit(digits[0].samples[:9], np.arange(9))
