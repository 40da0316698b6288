"""The streamed ridge readout against a naive one in float64."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from plastica import kernels
from plastica.readouts.base import Rows
from plastica.readouts.ridge import Ridge, panels, solver, sums
from plastica.tasks.calibration import inverse_temperature


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(panels, "ROWS", 16)
    monkeypatch.setattr(sums, "CHUNK", 25)


def problem(samples, features, classes=3):
    labels = torch.arange(samples) % classes
    x = torch.randn(samples, features) + 0.4 * torch.randn(classes, features)[labels]
    return 50 + x * torch.rand(features) * 3, labels


def streamed(x, labels, weights, classes=3):
    total = Ridge().create(x.shape[1], classes)
    for part in zip(x.clone().split(7), labels.split(7), weights.split(7), strict=True):
        total.accumulate(Rows(*part, torch.rand(len(part[0]))))
    return total


def solve(total, penalty=None):
    return solver.solve(solver.Problem(total), penalty)


def naive(x, labels, weights, scale, penalty):
    """Returns the scores as a function."""
    x, y, w = x.double() * scale, F.one_hot(labels).double(), weights.double()
    mean, prior = w @ x / w.sum(), w @ y / w.sum()
    z = x - mean
    weight = torch.linalg.solve(z.T * w @ z + penalty * torch.eye(x.shape[1]), z.T * w @ (y - prior))
    return lambda rows: ((rows.double() * scale - mean) @ weight + prior).float()


@pytest.mark.parametrize(("samples", "features"), [(30, 70), (120, 40)], ids=["few samples", "many samples"])
@pytest.mark.parametrize("weighted", [False, True])
def test_fit_and_leave_one_out(samples, features, weighted):
    x, labels = problem(samples, features)
    weights = torch.tensor([0.5, 1, 4])[labels] if weighted else torch.ones(samples)
    fit = solve(streamed(x, labels, weights), penalty=5)
    shares = weights.double() / weights.sum()
    scale = solver.inverse_deviation(shares @ (x - shares @ x.double()).square())
    assert_close(x @ fit.weight + fit.bias, naive(x, labels, weights, scale, 5)(x), atol=1e-3, rtol=0)
    others = ~torch.eye(samples, dtype=torch.bool)
    held_out = torch.stack([naive(x[o], labels[o], weights[o], scale, 5)(x[i]) for i, o in enumerate(others)])
    assert_close(fit.held_out.x.sort(0).values, held_out.sort(0).values, atol=5e-4, rtol=0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("penalty", "fold"), [(0.03, 0), (3, 0.5)], ids=["the least penalty", "half withdrawn"])
def test_rounding_for_the_gram_matrix_changes_no_score(integer_gram, monkeypatch, weighted, penalty, fold):
    """At its hardest: classes in order, sparse features, and about as many samples as features."""
    monkeypatch.setattr(sums, "CHUNK", 2048)
    labels, keys = torch.arange(500) * 3 // 500, torch.randperm(500) / 500
    x = (torch.randn(500, 300) + 0.3 * torch.randn(3, 300)[labels] - 1).relu().square()
    rows = Rows(x, labels, torch.tensor([0.5, 1, 4])[labels] if weighted else torch.ones(500), keys)

    def scores():
        total = Ridge().create(300, 3)
        total.withdrawable = keys[keys < fold]
        for part in torch.arange(500).split(50):
            total.accumulate(rows.take(part))
        total.flush()
        total.withdraw(rows.take(keys < fold))
        fit = solve(total, penalty)
        return torch.cat([fit.held_out.x, x @ fit.weight + fit.bias])

    with kernels.reference_only():
        exact = scores()
    assert 0 < (scores() - exact).std() < 0.003 * exact.std()


@pytest.mark.parametrize(("samples", "noise"), [(60, 0.01), (60, 3), (400, 0.01), (400, 3)])
def test_the_search_finds_the_best_penalty_of_its_grid(samples, noise):
    labels = torch.arange(samples) % 3
    x = F.one_hot(labels).float() @ torch.randn(3, 100) + noise * torch.randn(samples, 100)
    total = streamed(x, labels, torch.ones(samples))
    best = solve(total)
    assert best.penalty in [point["penalty"] for point in best.curve]
    for factor in (1 / 4, 4):
        assert solve(total, best.penalty * factor).squared_error > best.squared_error - 1e-5


def test_memory_does_not_grow_with_the_samples(monkeypatch):
    monkeypatch.setattr(sums, "RESERVOIR", 20)
    total = streamed(*problem(3000, 30), torch.ones(3000))
    assert 20 <= sum(len(rows.x) for rows in total.reservoir + total.rows) < 100


def test_sums_that_were_left_to_another_process_hoard_no_rows(monkeypatch):
    """Processes that folded at different steps would each wait for the other."""
    x, labels = problem(300, 200)
    total = streamed(x, labels, torch.ones(300))
    monkeypatch.setattr("plastica.distributed.is_main_process", lambda: False)
    total.keep_on_main()
    total.accumulate(Rows(x[:25], labels[:25], torch.ones(25), torch.rand(25)))
    assert total.count == 25 and not total.rows


def test_a_thousand_classes():
    labels = torch.arange(4000) % 1000
    x = torch.randn(1000, 200)[labels] + 0.3 * torch.randn(4000, 200)
    fit = solve(streamed(x[:3000], labels[:3000], torch.ones(3000), classes=1000))
    assert ((x[3000:] @ fit.weight + fit.bias).argmax(1) == labels[3000:]).float().mean() > 0.99


def test_calibration_recovers_the_true_temperature_and_keeps_some_doubt():
    scores = torch.randn(20000, 5)
    labels = torch.distributions.Categorical(logits=2.5 * scores).sample()
    assert inverse_temperature(scores, labels, torch.ones(20000)) == pytest.approx(2.5, rel=0.05)
    perfect = torch.eye(2).repeat(4, 1)
    assert (inverse_temperature(perfect, perfect.argmax(1), torch.ones(8)) * perfect).softmax(1).max() == pytest.approx(
        0.95, abs=1e-3
    )
