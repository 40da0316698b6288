"""Each constraint on its own, and the promise that weights obey whatever happens to them."""

import copy
import io
import itertools

import pytest
import torch
import torch.nn.functional as F
from conftest import plain_repr
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from plastica import InputError, bake, constrain
from plastica import constraints as c
from plastica.settings import CONSTRAINTS, as_constraint

ALL = [
    c.Binary(), c.Binary(1), c.ZeroOne(), c.Ternary(), c.Ternary(0.1), c.SignedByte(), c.Levels(4), c.Levels(7),
    c.Levels(1000), c.Bounded(0.1), c.Tanh(0.3), c.Positive(), c.Negative(), c.NegativeQuadratic(),
    c.PositiveQuadratic(), c.Dale(), c.Dale(0.2), c.Orthogonal(), c.UnitNorm(), c.Simplex(), c.TopK(2), c.TopK(0.5),
    c.NOfM(2, 4), c.Chain(c.Positive(), c.Levels(4)), c.Chain(c.NOfM(), c.Ternary()), c.Chain(c.Dale(), c.Bounded(0.2)),
    c.Custom(torch.round, straight_through=True),
]  # fmt: skip
each = pytest.mark.parametrize("constraint", ALL, ids=plain_repr)
OPTIMISERS = [
    lambda weights, rate: torch.optim.SGD(weights, rate, 0.9, weight_decay=0.1),
    lambda weights, rate: torch.optim.AdamW(weights, rate, fused=True),
    lambda weights, rate: torch.optim.RMSprop(weights, rate),
]


def through_a_file(thing, **options):
    torch.save(thing, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@each
@settings(max_examples=10)
@given(
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3)),
    size=st.sampled_from([0, 1e-4, 0.1, 30]),
    rate=st.sampled_from([1e-3, 0.1, 5]),
    optimiser=st.sampled_from(OPTIMISERS),
    seed=st.integers(0, 1000),
)
def test_weights_obey_after_steps_copies_and_files(constraint, shape, size, rate, optimiser, seed, tmp_path):
    torch.manual_seed(seed)
    layer = nn.Conv1d(*shape)
    nn.init.normal_(layer.weight, std=size)
    steps, x = optimiser(layer.parameters(), rate), torch.randn(4, shape[0], 5)
    constrain(layer, constraint)
    for _ in range(3):
        assert c.check(layer)
        steps.zero_grad()
        layer(x).sin().mean().backward()
        steps.step()
    c.save_packed(layer, tmp_path / "packed.safetensors")
    states = through_a_file(layer.state_dict()), c.load_packed(tmp_path / "packed.safetensors")
    loaded = [constrain(nn.Conv1d(*shape), constraint) for _ in states]
    for other, state in zip(loaded, states, strict=True):
        other.load_state_dict(state)
    for twin in (copy.deepcopy(layer), through_a_file(layer, weights_only=False), bake(layer), loaded[0]):
        assert c.check(twin, constraint) and torch.equal(twin.weight, layer.weight)
    assert c.check(loaded[1]) and torch.equal(states[1]["weight"], layer.weight)
    if not isinstance(constraint, c.Tanh | c.NegativeQuadratic):
        assert torch.equal(loaded[1].weight, layer.weight)


@pytest.mark.parametrize("constraint", ALL[:-1], ids=plain_repr)
def test_the_check_fails_weights_that_do_not_obey(constraint):
    model = nn.Sequential(nn.Linear(80, 80), constrain(nn.Linear(80, 80), constraint))
    nn.init.normal_(model[0].weight)
    verdict = c.check(model, constraint)
    assert verdict == {"0.weight": False, "1.weight": True} and not verdict


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (c.Binary(), [0.5, -0.5, 0.5, 0.5]),
        (c.Binary(1), [1, -1, 1, 1]),
        (c.Ternary(), [0.9, -0.9, 0, 0]),
        (c.ZeroOne(1), [1, 0, 0, 0]),
        (c.Levels(4, 0.25), [0.75, -0.75, 0.25, 0.25]),
        (c.Bounded(0.5), [0.5, -0.5, 0.2, 0]),
        (c.Positive(), [1, 0, 0.2, 0]),
        (c.Negative(), [0, -0.8, 0, 0]),
        (c.NegativeQuadratic(), [-5e-5, -0.8, -5e-5, -5e-5]),
        (c.Dale(signs=[1, 1, -1, -1]), [1, 0, 0, 0]),
        (c.Dale(0.5), [1, -0.8, 0.2, 0]),
        (c.Simplex(), [0.9, 0, 0.1, 0]),
        (c.UnitNorm(), [0.7715, -0.6172, 0.1543, 0]),
        (c.TopK(2), [1, -0.8, 0, 0]),
        (c.NOfM(1, 2), [1, 0, 0.2, 0]),
        (c.Chain(c.Positive(), c.Levels(6, 0.2)), [1, 0, 0.2, 0]),
    ],
    ids=plain_repr,
)
def test_the_start_is_the_nearest_allowed_point(constraint, expected):
    layer = nn.Linear(4, 1)
    layer.weight.data = torch.tensor([[1, -0.8, 0.2, 0]])
    assert constrain(layer, constraint).weight[0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shape", [(300, 300), (5, 200, 3), (40, 3, 2)])
def test_orthogonal_starts_at_the_polar_factor_and_has_its_gradient(shape):
    def polar(w):
        left, _, right = torch.linalg.svd(w.flatten(1).double(), full_matrices=False)
        return (left @ right).view(shape).float()

    orthogonal, (w, gradient, direction) = c.Orthogonal(), torch.randn(3, *shape)
    assert_close(start := orthogonal.inverse(w), polar(w))
    ahead, behind = (orthogonal.weight((start + side * 1e-4 * direction).double()) for side in (1, -1))
    slope = float(((ahead - behind) * gradient).sum() / 2e-4)
    assert float((orthogonal.pull_back(gradient, start, start) * direction).sum()) == pytest.approx(slope, rel=0.02)
    for rate in (1e-3, 0.03, 1):
        stepped = start + rate * direction
        assert orthogonal.contains(moved := orthogonal.weight(stepped))
        assert (moved - stepped).norm() < 1.5 * (polar(stepped) - stepped).norm()


@pytest.mark.parametrize("constraint", [each for each in ALL[:-1] if each != c.Binary(1)], ids=plain_repr)
def test_a_reinitialised_network_learns_digits(constraint, digits):
    x, y = torch.tensor(digits[0].samples).flatten(1) / 128 - 0.5, torch.tensor(digits[0].labels)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimiser = torch.optim.Adam(constrain(model, constraint, reinitialise=True).parameters(), 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        F.cross_entropy(model(x[::3]), y[::3]).backward()
        optimiser.step()
    assert (model(x).argmax(1) == y).float().mean() > (0.6 if constraint in (c.TopK(2), c.Simplex()) else 0.8)


@pytest.mark.parametrize("constraint", [c.Bounded(), c.Tanh(), c.Positive(), c.Negative(), c.Binary(1)], ids=plain_repr)
def test_a_projected_weight_can_move(constraint):
    layer = nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor([[50.0, -50.0]])
    optimiser, start = torch.optim.SGD(layer.parameters(), 0.1), constrain(layer, constraint).weight.detach().clone()
    for _ in range(100):
        optimiser.zero_grad()
        (layer.weight * torch.tensor([1, -1])).sum().backward()
        optimiser.step()
    assert ((layer.weight - start).abs() > 0.5).all()


def test_weight_decay_shrinks_one_signed_weights_and_binary_theta_stays_bounded():
    negative, binary = constrain(nn.Linear(9, 9), c.Negative()), constrain(nn.Linear(9, 9), c.Binary())
    before = negative.weight.norm()
    optimiser = torch.optim.SGD([*negative.parameters(), *binary.parameters()], 1, weight_decay=0.01)
    for _ in range(50):
        optimiser.zero_grad()
        (0 * negative.weight.sum() + binary.weight.sum()).backward()
        optimiser.step()
    assert negative.weight.norm() < 0.7 * before
    assert c.free(binary).abs().max() <= 1


def test_dales_signs_never_change():
    layer = constrain(nn.Linear(10, 6), c.Dale(0.2))
    for push in (100, -100):
        with torch.no_grad():
            c.free(layer).add_(push)
        assert (layer.weight.sum(0) * push > 0).tolist() == [(push < 0) == (j % 5 == 4) for j in range(10)]


def test_a_users_own_function():
    layer = constrain(nn.Linear(3, 2), c.Custom(torch.exp, lambda w: w.clamp_min(0.01).log()))
    layer.weight.sum().backward()
    assert_close(layer.free_weight.grad, layer.weight.detach())
    assert constrain(nn.Linear(3, 2), torch.relu).weight.min() >= 0
    with pytest.raises(InputError, match="undo"):
        constrain(nn.Linear(3, 2), torch.exp)


@pytest.mark.parametrize(
    "links", [(c.Positive(), c.Orthogonal()), (c.TopK(1), c.Binary()), (c.Binary(1), c.Bounded(0.5))]
)
def test_a_chain_that_contradicts_itself_is_refused(links):
    with pytest.raises(InputError, match="undoes"):
        constrain(nn.Linear(6, 6), c.Chain(*links))


def test_bad_arguments():
    for make in (
        lambda: c.Levels(1),
        lambda: c.Bounded(0),
        lambda: c.TopK(1.5),
        lambda: c.NOfM(5, 4),
        lambda: c.Dale(2),
    ):
        with pytest.raises(InputError, match="not valid"):
            make()


def test_the_membrane_is_bounded():
    assert c.Membrane(unit=1)(torch.tensor([-100.0, -70, 50])).tolist() == [-80, -70, 40]


def test_recipes_spell_every_constraint():
    assert {kind.__name__ for kind in CONSTRAINTS.values()} < set(c.__all__)
    assert as_constraint("Positive + levels(4, 0.5)") == c.Chain(c.Positive(), c.Levels(4, 0.5))
    assert as_constraint("none") is None


@pytest.mark.parametrize(
    ("constraint", "bits"), [(c.Binary(), 1), (c.Ternary(), 2), (c.Levels(5), 3), (c.SignedByte(), 8)]
)
def test_the_packed_layout_is_as_documented(constraint, bits, tmp_path):
    import json

    import safetensors

    layer = constrain(nn.Linear(13, 7), constraint)
    c.save_packed(layer, tmp_path / "file")
    with safetensors.safe_open(tmp_path / "file", "np") as file:
        (block,) = json.loads(file.metadata()["packing"])["weights"]["weight"]
        packed, scale = file.get_tensor("weight.codes.0").tobytes(), file.get_tensor("weight.scale.0")
    assert (block["bits"], len(packed)) == (bits, -(-91 * bits // 8))
    for place, (unit, synapse) in enumerate(itertools.product(range(7), range(13))):
        code = int.from_bytes(packed, "little") >> place * bits & 2**bits - 1
        assert layer.weight[unit, synapse].item() == scale * (block["lowest"] + block["stride"] * code)


def rounded_to(w, scale):
    return (w / scale).round() * scale


def gradient_of_theta(constraint, shape):
    """(upstream gradient, θ, θ's gradient), after a reload in inference mode, which fits the constraint again."""
    layer = constrain(nn.Linear(*shape), constraint)
    with torch.inference_mode():
        layer.load_state_dict(layer.state_dict())
    layer.weight.backward(upstream := torch.randn_like(layer.weight))
    return upstream, layer.free_weight.detach(), layer.free_weight.grad


@pytest.mark.parametrize("shape", [(12, 2), (16, 24), (300, 100)])
@pytest.mark.parametrize(
    "function",
    [
        lambda w: (w * 64).round() / 64,
        torch.round,
        torch.sign,
        lambda w: (w > 0).float(),
        lambda w: torch.from_numpy(w.numpy().round(2)),
        lambda w: w.sign() * w.abs().mean(),
        lambda w: w.sign() * w.abs().mean(1, keepdim=True),
        lambda w: rounded_to(w, w.abs().max() / 7),
        lambda w: rounded_to(w, w.abs().amax(1, keepdim=True) / 127),
    ],
)
def test_a_function_with_no_useful_derivative_is_straight_through(function, shape):
    upstream, _, gradient = gradient_of_theta(function, shape)
    assert torch.equal(gradient, upstream)


@pytest.mark.parametrize("shape", [(3, 2), (16, 24), (300, 100)])
@pytest.mark.parametrize(
    "constraint",
    [
        c.Custom(torch.relu),
        c.Custom(torch.abs),
        c.Custom(F.normalize),
        c.Custom(lambda w: w.clamp(-0.05, 0.05)),
        c.Custom(lambda w: w.mean(1, keepdim=True).expand_as(w)),
        c.Custom(lambda w: (soft := w.tanh()) + (w.sign() - soft).detach()),
        c.Custom(lambda theta: theta / 1000, lambda w: w * 1000),
        c.Custom(torch.exp, lambda w: w.clamp_min(1e-9).log()),
        c.Custom(lambda theta: theta.softmax(1), lambda w: w.clamp_min(1e-12).log()),
        c.Custom(torch.log, torch.exp),
        c.Custom(torch.round, straight_through=False),
    ],
)
def test_a_useful_or_requested_derivative_is_kept(constraint, shape):
    upstream, theta, gradient = gradient_of_theta(constraint, shape)
    assert_close(gradient, torch.func.vjp(constraint.function, theta)[1](upstream)[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_binary_takes_negative_zero_as_positive(dtype):
    layer = nn.Linear(3, 1, dtype=dtype)
    layer.weight.data = torch.tensor([[-0.0, 0.0, -3]], dtype=dtype)
    for binary in (c.Binary(), c.Binary(1), c.Levels(2, 1)):
        assert torch.func.vmap(binary.nearest)(layer.weight.data[None]).tolist() == [[[1, 1, -1]]]
        assert constrain(copy.deepcopy(layer), binary).weight.tolist() == [[1, 1, -1]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("count", [2, 3, 4, 6, 15, 16, 255, 256, 1000])
@pytest.mark.parametrize("sign", [0, 1])
def test_zero_and_tiny_weights_pack_exactly(dtype, count, sign, tmp_path):
    for size in (0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2):
        layer = nn.Linear(9, 5, dtype=dtype)
        nn.init.normal_(layer.weight, std=size)
        c.save_packed(constrain(layer, c.Levels(count, sign=sign)), tmp_path / "file")
        assert b"weight.codes.0" in (tmp_path / "file").read_bytes()
        assert torch.equal(c.load_packed(tmp_path / "file")["weight"], layer.weight)
