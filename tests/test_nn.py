import copy
import io
import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from plastica import InputError, kernels
from plastica.nn import (
    Branches,
    CompetitiveConv,
    CompetitiveConv1d,
    Conscience,
    GaussianPool,
    MaxPool,
    Network,
    Rectify,
    Whitening,
    WinnersShareAll,
    WinnerTakesAll,
)


def deep(dims=2, conscience="integrated"):
    options = {"dims": dims, "conscience": conscience, "rate": 0.01}
    return Network(
        CompetitiveConv(2, 12, 3, padding=1, **options),
        WinnerTakesAll(),
        MaxPool(2, 1),
        Branches(
            Network(CompetitiveConv(12, 10, 5, padding=1, **options), WinnerTakesAll()),
            nn.Sequential(CompetitiveConv(12, 14, 1, groups=2, **options), WinnerTakesAll(2)),
        ),
        MaxPool(2),
        CompetitiveConv(24, 9, 2, padding=1, dilation=2, groups=3, **options),
        WinnersShareAll(2),
        nn.Tanh(),
        CompetitiveConv(9, 4, 2, stride=2, **options),
        nn.Flatten(),
    )


def assert_same_state(a, b, **tolerances):
    assert_close(a.state_dict(), b.state_dict(), **tolerances)


def test_a_case_worked_by_hand(each_backend):
    """The signal 3, 4, 0 has the patches (3, 4) and (4, 0). Unit 1 wins the first, and unit 0 the second."""
    first = CompetitiveConv1d(1, 3, 2, rate=0.5, conscience=Conscience("instant", strength=6))
    second = CompetitiveConv1d(3, 2, 2, rate=1.0, conscience=None)
    first.weight.copy_(torch.tensor([[[1.0, 0]], [[0, 1]], [[-1, 0]]]))
    second.weight.copy_(torch.tensor([[[1.0, 0], [0, 0], [0, 0]], [[0, 0], [1, 0], [0, 0]]]))
    net, x = Network(first, WinnerTakesAll(), second, WinnerTakesAll()), torch.tensor([[[3.0, 4, 0]]])
    assert net[:2](x).tolist() == [[[0, 1], [1, 0], [0, 0]]]
    assert net(x).tolist() == [[[0], [1]]]
    net.learn(x)
    root5 = math.sqrt(5)
    assert_close(first.weight.data, torch.tensor([[[1, 0]], [[1 / root5, 2 / root5]], [[-1, 0]]]))
    assert_close(first.bias, torch.tensor([-1.0, -1, 2]))
    assert_close(second.weight.data, torch.tensor([[[1, 0], [0, 0], [0, 0]], [[0, 1 / root5], [2 / root5, 0], [0, 0]]]))


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("conscience", ["integrated", "instant", "adaptive", "none"])
def test_fast_and_plain_paths_agree(dims, conscience):
    fast = deep(dims, conscience)
    plain = copy.deepcopy(fast)
    for _ in range(3):
        x = torch.randn(3, 2, *[10, 9, 8][:dims])
        fast.learn(x)
        with kernels.reference_only():
            plain.learn(x)
    assert_same_state(fast, plain)
    assert_close(fast(x), nn.Sequential(*plain)(x))


def test_the_conscience_steers_learning_but_never_the_output(each_backend):
    conv = CompetitiveConv(1, 4, 3)
    net, x = Network(conv, WinnerTakesAll()), torch.randn(5, 1, 6, 6)
    before, weight = net(x), conv.weight.clone()
    conv.bias[2] = 100
    assert torch.equal(net(x), before)
    net.learn(x)
    assert (conv.weight != weight).flatten(1).any(1).tolist() == [False, False, True, False]
    assert_close(conv.bias, torch.tensor([0.0125, 0.0125, 100 - 0.0375, 0.0125]))


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_adaptive_conscience_puts_every_unit_to_work_at_any_scale(scale):
    conv = CompetitiveConv(1, 32, 3, rate=0.01 / scale, conscience="adaptive")
    for _ in range(300):
        conv.learn(scale * (2 + torch.randn(20, 1, 10, 10)))
    assert conv.share.min() > 0.25 / 32


def test_statistics_add_up():
    whole = deep()
    halves, x = copy.deepcopy(whole), torch.randn(6, 2, 9, 9)
    whole.learn(x)
    pairs = zip(halves.statistics(x[:2]), halves.statistics(x[2:]), strict=True)
    halves.step([(layer, a + b) for (layer, a), (_, b) in pairs])
    assert_same_state(whole, halves)


def test_a_call_changes_nothing_and_sees_changed_weights():
    net, x = deep(), torch.randn(2, 2, 9, 9)
    before = copy.deepcopy(net)
    net(x)
    assert_same_state(net, before, rtol=0, atol=0)
    net[3][0][0].weight.data.neg_()
    assert_close(net(x), nn.Sequential(*net)(x))


def test_a_signed_unit_learns_from_both_polarities(each_backend):
    """Unit 0 wins (4, 3) and (−4, −3): two patches of length 5 between two units, so rate 1 divides by 5."""
    conv = CompetitiveConv1d(2, 2, 1, rate=1, signed=True, relative=True, conscience=None)
    conv.weight.copy_(torch.eye(2)[..., None])
    conv.learn(torch.tensor([[[4.0, -4], [3, -3]]]))
    assert_close(conv.weight[..., 0], nn.functional.normalize(torch.tensor([[1 + 8 / 5, 6 / 5], [0, 1]])))


def test_whitening_decorrelates_and_its_statistics_add_up():
    x, layer = 7 + torch.randn(40, 2, 9, 9).cumsum(2), Whitening(2, 6, 2, floor=0)
    layer.step(layer.statistics(x[:10]) + layer.statistics(x[10:]))
    y = layer(x).movedim(1, -1).flatten(0, 2)
    assert_close(y.T @ y / len(y), torch.eye(6), atol=1e-3, rtol=0)


def graded():
    return Network(
        Whitening(2, 6, 3),
        CompetitiveConv(6, 8, 1, rate=1, signed=True, relative=True, conscience=None),
        Rectify(0.2),
        GaussianPool(4, root=True),
        Whitening(16, 5, 2, padding=1, power=0),
        CompetitiveConv(5, 8, 1, rate=1, signed=True, relative=True),
        Rectify(power=2),
        GaussianPool(2),
        steps=4,
    )


def test_stages_agree_between_paths_and_whitening_then_stays_frozen():
    fast, batches = graded(), list(torch.randn(3, 20, 2, 9, 9).cumsum(3))
    plain = copy.deepcopy(fast)
    fast.fit(iter(batches))
    with kernels.reference_only():
        plain.fit(batches)
    assert_close(fast(batches[0]), nn.Sequential(*plain)(batches[0]), atol=1e-3, rtol=1e-3)
    before = copy.deepcopy(fast)
    fast.learn(batches[0])
    assert [torch.equal(fast[i].weight, before[i].weight) for i in (0, 1, 4, 5)] == [True, False, True, False]


def test_a_first_step_fits_the_whitening_and_a_blank_batch_gives_no_nan():
    net, x = graded(), torch.ones(2, 2, 9, 9)
    net.learn(x)
    assert net[0].frozen and net[4].frozen and net(x).isfinite().all()


def test_winners_share_all_by_rank():
    shares = WinnersShareAll(2)(torch.tensor([[[1.0], [5], [1], [0]]]))
    assert_close(shares.flatten(), torch.tensor([1, 2, 0, 0]) / math.sqrt(5))


def test_branches_share_their_centres():
    wide, narrow = CompetitiveConv1d(1, 1, 7, stride=2, padding=1), CompetitiveConv1d(1, 1, 3, stride=2)
    wide.weight.copy_(torch.eye(7)[3])
    narrow.weight.copy_(torch.eye(3)[1])
    assert Network(Branches(wide, narrow))(torch.arange(10.0).view(1, 1, 10)).tolist() == [[[2, 4, 6]] * 2]


def test_gradients_pass_through_the_winners():
    conv, x = CompetitiveConv1d(1, 3, 2), torch.randn(1, 1, 2, requires_grad=True)
    y = Network(conv, WinnerTakesAll())(x)
    y.sum().backward()
    assert_close(x.grad[0], conv.weight[y.argmax()])


@pytest.mark.parametrize("make", [deep, graded])
def test_export_and_saving(make):
    net, x = make(), torch.randn(2, 2, 9, 9)
    assert_close(torch.export.export(net, (x,)).module()(x), net(x))
    torch.save(net.state_dict(), file := io.BytesIO())
    file.seek(0)
    other = make()
    other.load_state_dict(torch.load(file))
    assert torch.equal(other(x), net(x))


def test_layers_inside_a_foreign_module_learn_and_hooks_fire():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = CompetitiveConv(2, 2, 3, padding=1)

        def forward(self, x):
            return x + self.conv(x)

    block, x, seen = Residual(), torch.randn(2, 2, 5, 5), []
    alone = copy.deepcopy(block.conv)
    Network(block).learn(x)
    alone.learn(x)
    assert_same_state(block.conv, alone)
    alone.register_forward_hook(lambda module, inputs, output: seen.append(output.shape))
    Network(alone, WinnerTakesAll())(x)
    assert seen == [(2, 2, 5, 5)]


def test_fit_stops_at_its_steps_and_ignores_labels():
    net, batches = deep(), [torch.randn(2, 2, 9, 9) for _ in range(3)]
    other = copy.deepcopy(net)
    net.steps = 2
    net.fit([batch, torch.zeros(2)] for batch in batches)
    assert_same_state(net, other.fit(batches[:2]))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (torch.full((1, 2, 9, 9), math.nan), "NaN"),
        (torch.ones(1, 3, 9, 9), r"\(samples, 2, height, width\)"),
        (torch.ones(2, 9, 9), "channels first"),
        (torch.ones(1, 2, 3, 3), "does not fit"),
        (torch.ones(0, 2, 9, 9), "empty"),
    ],
)
def test_a_bad_batch_is_refused_and_changes_nothing(batch, message):
    net = deep()
    before = copy.deepcopy(net)
    with pytest.raises(InputError, match=message):
        net.learn(batch)
    assert_same_state(net, before, rtol=0, atol=0)


def _in_child(net, x, results):
    results.put(net(x).tolist())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forks():
    net = Network(
        CompetitiveConv(1, 64, 3), WinnerTakesAll(), CompetitiveConv(64, 256, 3), WinnerTakesAll(), MaxPool(28)
    )
    x, threads = torch.randn(16, 1, 32, 32), torch.get_num_threads()
    expected = net(x)
    with ThreadPoolExecutor(2) as pool:
        assert all(torch.equal(y, expected) for y in pool.map(net, [x] * 6))
    context = multiprocessing.get_context("fork")
    context.Process(target=_in_child, args=(net, x, results := context.Queue()), daemon=True).start()
    assert results.get(timeout=60) == expected.tolist()
    assert torch.get_num_threads() == threads
