"""The Triton kernels against the reference, on a GPU; or without one, under Triton's interpreter.

Triton reads TRITON_INTERPRET when it is imported, so test_triton.py runs this file in a process of its own.
"""

import copy

import pytest
import torch
from test_kernels import square
from torch.testing import assert_close

import plastica
from plastica import kernels
from plastica.kernels import Slots, Smoothing, Window, cuda, reference

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = {
    "signal": ((3, 41), 1, Window((5,), (2,), (3,), (2,))),
    "picture": ((3, 11, 9), 131, Window((3, 2), (1, 2), (1, 0), (1, 1))),
    "aligned": ((16, 6, 7), 32, square(3, padding=1)),
    "volume": ((5, 4, 5, 6), 19, square(2, dims=3)),
}


@pytest.fixture(params=SHAPES)
def case(request):
    shape, units, window = SHAPES[request.param]
    return torch.randn(3, *shape, device=DEVICE), torch.randn(units, shape[0], *window.size, device=DEVICE), window


@pytest.fixture(params=["dense", "multiplied", "gathered"])
def any_case(request, case, monkeypatch):
    """With a binary map in place of the dense one, which takes each of the two ways."""
    x, weight, window = case
    if request.param == "dense":
        return case
    monkeypatch.setattr(cuda, "CHANNELS_PER_SLOT", 0 if request.param == "gathered" else 999)
    top = x.topk(2, 1)
    return Slots(top.indices.masked_fill(top.values < 0.5, -1).movedim(1, -1).int(), x.shape[1]), weight, window


def exact(x):
    return kernels.dense(x).cpu().double()


def test_winners_and_responses(any_case):
    x, weight, window = any_case
    biases = torch.stack([torch.full((len(weight),), -99.0), torch.randn(len(weight))])
    u = reference.responses(exact(x), exact(weight), window)
    for won, bias in zip(cuda.winners(x, weight, window, biases.to(DEVICE)).cpu(), biases, strict=True):
        scores = u.movedim(1, -1) + bias
        assert_close(scores.gather(-1, won.long()[..., None])[..., 0], scores.amax(-1), rtol=0, atol=1e-4)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_close(exact(cuda.responses(x, weight, window)), u, rtol=0, atol=1e-4)


def test_ties_go_to_the_lowest_index(any_case):
    x, weight, window = any_case
    x, weight, biases = x.round() if isinstance(x, torch.Tensor) else x, weight.sign(), weight.new_zeros(1, len(weight))
    expected = reference.winners(exact(x), exact(weight), window, exact(biases))
    assert torch.equal(cuda.winners(x, weight, window, biases).cpu().long(), expected)


@pytest.mark.parametrize("channels_last", [False, True])
def test_update(any_case, channels_last):
    x, weight, window = any_case
    weight, units = weight.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else weight, len(weight)
    won = torch.randint(units, (len(x), *window.output(tuple(x.shape[2:]))), dtype=torch.int32, device=DEVICE)
    sums, expected = cuda.patch_sums(x, won, window, units), exact(weight)
    assert_close(exact(sums), reference.patch_sums(exact(x), won.cpu().long(), window, units), rtol=0, atol=1e-4)
    assert_close(exact(cuda.energy(x)), reference.energy(exact(x)), rtol=1e-5, atol=0)
    reference.move(expected, exact(sums), (wins := cuda.count_wins(won, units)).cpu(), 0.1)
    cuda.move(weight, sums, wins, 0.1)
    assert_close(exact(weight), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("points", "power", "root"), [(2, 2, True), (9, 1, False)])
def test_rectified_pool(case, points, power, root):
    x, weight, window = case
    rest = window, 0.3, power, Smoothing((points,) * len(window.size), 0.4, 0.9, root)
    expected = reference.rectified_pool(exact(x), exact(weight), *rest)
    assert_close(exact(cuda.rectified_pool(x[:1], weight, *rest)), expected[:1], rtol=1e-4, atol=1e-3)


def test_rearranging():
    won, pool = torch.randint(7, (2, 2, 9, 8), dtype=torch.int32, device=DEVICE), Window.pooling((4, 3), (2, 2))
    x = cuda.concatenate([cuda.max_pool(cuda.one_hot(part, torch.empty(7)), pool) for part in won])
    plain = torch.cat(
        [reference.max_pool(reference.one_hot(part.long().cpu(), torch.empty(7)), pool) for part in won], 1
    )
    assert torch.equal(cuda.flatten(cuda.crop(x, (1, 0))).cpu(), reference.crop(plain, (1, 0)).flatten(1))


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("paper-mnist", ["layers.0.units=16", "layers.2.units=24", "learning.rate=0.01"]),
        ("fast", ["learning.steps=1", "layers.5.units=32", "layers.1.grid=4"]),
    ],
)
def test_a_network_learns_as_on_a_processor(recipe, settings):
    x = torch.randn(2, 1, 18, 18)
    network = plastica.network(recipe, (1, 18, 18), settings=settings).fit([x])
    other = copy.deepcopy(network).to(DEVICE)
    with kernels.with_triton(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        other.learn(x.to(DEVICE))
        features = other(x.to(DEVICE)).cpu()
    network.learn(x)
    assert_close(other.cpu().state_dict(), network.state_dict(), rtol=0, atol=1e-4)
    assert_close(features, network(x), rtol=1e-3, atol=1e-3)
