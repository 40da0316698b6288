"""The recipes that backpropagate, and constraints in recipes of every kind."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import fit
from test_training import SMALL
from torch.testing import assert_close

from plastica import InputError
from plastica.constraints import check
from plastica.data import Dataset
from plastica.kernels import Window, cpu, reference
from plastica.model.augmentation import BatchRandom, warp
from plastica.recipes import catalogue, schema
from plastica.training import muon
from plastica.training.muon import orthogonalised

BRIEF = ["readout.epochs=2", "readout.least_steps=1", "readout.batch=64"]
NARROW = [*BRIEF, *(f"layers.{place}.units=32" for place in range(2, 6))]


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 30), st.sampled_from([3, 8, 24, 40]), st.integers(3, 14), st.integers(3, 9)),
    units=st.sampled_from([5, 8, 48]),
    padding=st.integers(0, 2),
    inhibited=st.booleans(),
)
def test_winograd_gives_the_reference_and_its_gradients(shape, units, padding, inhibited):
    x, weight = torch.randn(shape).requires_grad_(), (torch.randn(units, shape[1], 3, 3) / 10).requires_grad_()
    window = Window((3, 3), (1, 1), (padding, padding), (1, 1))
    ours, plain = (backend.convolve(x, weight, window, inhibited) for backend in (cpu, reference))
    gradient = torch.randn_like(plain)
    for a, b in zip(*((u, *torch.autograd.grad(u, (x, weight), gradient)) for u in (ours, plain)), strict=True):
        assert (a - b).abs().max() < 1e-4 * b.abs().max()


@settings(max_examples=20)
@given(shape=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.sampled_from([8, 24])))
def test_halving_gives_the_reference_and_its_gradient_ties_included(shape):
    x, window = torch.randint(4, shape).float().movedim(-1, 1).requires_grad_(), Window.pooling((2, 2), (2, 2))
    ours, plain = (backend.max_pool(x, window) for backend in (cpu, reference))
    gradient = torch.randn_like(plain)
    assert_close(*((u, torch.autograd.grad(u, x, gradient)) for u in (ours, plain)), atol=0, rtol=0)


@pytest.mark.parametrize(("shape", "rank"), [((20, 180), 20), ((180, 20), 20), ((32, 32), 32), ((64, 300), 3)])
def test_muons_iteration_is_the_plain_one(shape, rank):
    matrix = (torch.randn(shape[0], rank) * torch.logspace(0, 3, rank)) @ torch.randn(rank, shape[1])
    x, (a, b, c) = matrix.double() / matrix.norm(), muon.QUINTIC
    for _ in range(muon.ITERATIONS):
        x = a * x + b * x @ x.T @ x + c * x @ x.T @ x @ x.T @ x
    assert (orthogonalised(matrix) - x).norm() < 0.005 * x.norm()


def test_muons_step_is_nearly_orthogonal():
    values = torch.linalg.svdvals(orthogonalised(torch.randn(60, 20) * torch.logspace(0, 1, 20)))
    assert values.min() > 0.6 and values.max() < 1.25


def test_warps_move_each_sample_within_their_range():
    dots, random = torch.zeros(200, 1, 20, 20), np.random.default_rng(0)
    dots[..., 10, 10] = 1
    places = warp(dots, schema.Input(shift=0.1), BatchRandom(random, len(dots))).nonzero()[:, 2:]
    assert len(places.unique(dim=0)) == 25 and (places - 10).abs().max() == 2
    turned = warp(dots.roll(6, 3), schema.Input(rotate=90), BatchRandom(random, len(dots))).flatten(1).argmax(1)
    assert torch.hypot(turned // 20 - 9.5, turned % 20 - 9.5).sub(6.5).abs().max() < 1 and len(turned.unique()) > 10


@pytest.mark.parametrize("constraint", ["binary", "positive", "dale(0.2)", "orthogonal"])
def test_the_small_cnn_learns_under_a_constraint(constraint, digits):
    recipe = catalogue.load("small-cnn", [*NARROW, f"constraint={constraint}", "readout.constraint=positive"])
    state = torch.get_rng_state()
    model, *_ = fit(recipe, *digits)
    assert model.history.scores["accuracy"] > 0.9 and len(verdict := check(model)) == 5 and verdict
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("shape", [(2, 30), (1, 6, 6, 6)])
def test_the_small_cnn_takes_signals_and_volumes(shape):
    labels = np.arange(200) % 2
    x = np.random.default_rng(0).normal(size=(200, *shape)) * (1 + 2 * labels).reshape(-1, *[1] * len(shape))
    assert (
        fit(catalogue.load("small-cnn", [*NARROW, "readout.least_steps=25"]), Dataset(x, labels), Dataset(x, labels))[
            0
        ].history.scores["accuracy"]
        > 0.9
    )


def test_an_ensemble_averages_members_that_are_the_fits_of_their_own_recipes(digits):
    changes = [*NARROW, "readout.epochs=0.5", 'members=[["constraint=binary"], ["layers.2.activation=membrane"]]']
    recipe = catalogue.load("small-cnn", changes)
    whole, *_ = fit(recipe, *digits, seed=3)
    alone = [fit(member, digits[0], seed=3 + place)[0] for place, member in enumerate(catalogue.members(recipe))]
    mean = sum(np.log(model.outputs(digits[1])) for model in alone) / 2
    assert_close(torch.tensor(whole.outputs(digits[1])), torch.tensor(mean).softmax(1))
    assert [member.scores["accuracy"] for member in whole.history.members] == [
        model.accuracy(digits[1]) for model in alone
    ]


@pytest.mark.parametrize(
    ("name", "changes", "constraint", "floor"),
    [
        ("fast", [], "binary", 0.97),
        ("fast", [], "positive", 0.97),
        ("fast", ["layers.5.units=32"], "ternary", 0.93),
        ("paper-mnist-tuned", SMALL, "binary", 0.55),
    ],
)
def test_a_network_without_backpropagation_obeys_throughout(name, changes, constraint, floor, digits):
    recipe = catalogue.load(name, [*changes, f"constraint={constraint}", f"readout.constraint={constraint}"])
    model, *_ = fit(recipe, *digits)
    assert (verdict := check(model)) and "readout.weight" in verdict and model.history.scores["accuracy"] > floor
    if name == "fast":
        assert model.outputs(digits[1]).max(1).mean() == pytest.approx(model.history.scores["accuracy"], abs=0.06)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("constraint=binry", "'binry' is no constraint"),
        ("constraint=levels", "wrong arguments"),
        ('members=[["input.size=9"]]', "all must share"),
        ('members=[["readout.epoch=9"]]', "member 0"),
    ],
)
def test_mistakes_in_a_recipe_are_named(change, message, digits):
    with pytest.raises(InputError, match=message):
        fit(catalogue.load("small-cnn", [change]), digits[0])
