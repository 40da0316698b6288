"""The layer for real pictures, and its kernels."""

import copy
import itertools
import tracemalloc

import pytest
import torch
import torch.nn.functional as F
from support import needs_onnx
from torch.utils.flop_counter import FlopCounterMode

from plastica import constrain, constraints, kernels
from plastica.errors import InputError
from plastica.nn import Network
from plastica.nn.pyramid import Pyramid


def pictures(*shape):
    return torch.randn(shape) + torch.randn(shape).cumsum(3) / 4


def fitted(x, *sizes, steps=2, **learning):
    return Network(Pyramid(x.shape[1], *sizes, **learning), steps=steps).fit([x])


def by_part(layer, features):
    return dict(zip(layer.parts, features.split(list(layer.parts.values()), 1), strict=True))


def stripes(samples, height=90, width=130):
    """Pictures of one regular texture, in any phase."""
    waves = (torch.arange(width) * 0.7 + 7 * torch.rand(samples, 1, 1, 1)).sin()
    return waves + 0.05 * torch.randn(samples, 1, height, width)


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((2, 3, 65, 65), ()),
        ((3, 1, 23, 23), (5, 3, 2)),
        ((1, 2, 24, 411), (33, 17, 7)),
        ((2, 5, 203, 29), (48, 40, 40)),
        ((1, 1, 419, 397), (16, 8, 4)),
    ],
)
def test_the_kernels_agree_with_the_reference(shape, sizes):
    net = fitted(x := pictures(*shape), *sizes)
    for factors in net[0].factors(shape[1:]):
        torch.testing.assert_close(kernels.cpu.shrink(x, factors), kernels.reference.shrink(x, factors))
    torch.testing.assert_close(net(x), net[0](x), rtol=1e-4, atol=1e-4)
    assert net(x).shape == (len(x), net[0].features)


def test_the_features_are_those_of_the_inner_layers_called_in_turn():
    layer = fitted(x := pictures(2, 2, 46, 46).double(), 6, 5, 4)[0].double()
    u = layer.first_conv(layer.first_whitening(x))
    pooled = F.avg_pool2d(F.avg_pool2d(torch.cat([u, -u], 1).relu(), 4, 1), 4)
    z = layer.second_whitening((pooled + 1e-3).sqrt())
    u = torch.cat([layer.second_conv(z), -layer.second_conv(z)], 1).relu()
    cosine = u / (z.square().sum(1, keepdim=True) + 1e-6).sqrt()
    parts = by_part(layer, layer(x))
    torch.testing.assert_close(parts["fine peak"], u.amax((2, 3)))
    torch.testing.assert_close(parts["fine match"], cosine.amax((2, 3)))
    torch.testing.assert_close(parts["fine novelty"], (u * cosine.amax(1, True).acos().sin() ** 8).amax((2, 3)))
    torch.testing.assert_close(parts["fine mean"], ((cosine - 0.25).relu().square().mean((2, 3)) + 1e-6).sqrt())
    peaks = torch.stack([parts[f"{level} peak"] for level in ("fine", "middle", "coarse")])
    torch.testing.assert_close(parts["grid"].view(2, 9, -1).amax(1), peaks.amax(0))


def test_a_picture_has_the_same_features_in_any_batch_and_layout():
    net = fitted(x := pictures(7, 3, 70, 91), 40, 16, 8)
    assert torch.equal(net(x), torch.cat([net(picture) for picture in x.split(1)]))
    assert torch.equal(net(x), net(x.contiguous(memory_format=torch.channels_last)))


def test_strips_change_nothing(monkeypatch):
    layer = fitted(x := pictures(2, 1, 101, 77), 8, 8, 4)[0]
    weights = torch.randn(2, layer.features)
    whole = layer(x), layer.evidence(x, weights)
    monkeypatch.setattr(kernels.reference, "STRIP_POSITIONS", 45)
    torch.testing.assert_close((layer(x), layer.evidence(x, weights)), whole, rtol=1e-4, atol=1e-4)


def test_a_large_picture_needs_no_more_memory_than_its_own_copy():
    net, x = fitted(small := pictures(1, 1, 65, 65)), pictures(1, 1, 1500, 1500)
    net(small)
    tracemalloc.start()
    net(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * x.nbytes


@pytest.mark.parametrize("side", range(64, 68))
def test_every_corner_pixel_is_seen(side):
    net = fitted(pictures(4, 1, side, side), 16, 16, 8)
    x = torch.zeros(5, 1, side, side)
    for sample, (row, column) in enumerate(itertools.product((0, -1), repeat=2), 1):
        x[sample, 0, row, column] = 5
    peaks = by_part(net[0], net(x))["fine peak"]
    assert ((peaks[1:] - peaks[0]).amax(1) > 0.01).all()


def test_blank_pictures_give_finite_features_and_gradients():
    for net in (fitted(torch.zeros(2, 1, 40, 40), 8, 8, 4), fitted(pictures(2, 1, 40, 40), 8, 8, 4)):
        x = torch.zeros(2, 1, 40, 40, requires_grad=True)
        net(x).sum().backward()
        assert all(each.isfinite().all() for each in (net(x.detach()), x.grad, net[0].evidence(x, net(x))))


def test_gradients_are_right():
    layer = fitted(x := pictures(1, 1, 25, 27), 2, 3, 2)[0].double()
    assert torch.autograd.gradcheck(layer, x.double().requires_grad_(), fast_mode=True)


def test_learning_makes_a_flaw_stand_out(each_backend):
    sound, flawed = stripes(16), stripes(16)
    flawed[..., 40:44, 60:64] = 0

    def contrast(**learning):
        net = fitted(sound, 32, 16, 8, steps=20, **learning)
        return by_part(net[0], net(flawed))["fine novelty"].mean() / by_part(net[0], net(sound))["fine novelty"].mean()

    assert contrast() > 2 * contrast(rate=0)


@pytest.mark.parametrize(("row", "column"), [(45, 60), (12, 115), (75, 14)])
def test_the_evidence_lies_on_the_flaw(row, column):
    net, flawed = fitted(sound := stripes(16), 32, 16, 8, steps=20), stripes(1)
    flawed[..., row - 2 : row + 2, column - 2 : column + 2] = 2
    weights = net(flawed) - net(sound).mean(0)
    (evidence,) = net[0].evidence(flawed, weights)
    top = torch.unravel_index(evidence.argmax(), flawed.shape[2:])
    assert evidence.shape == flawed.shape[2:] and max(abs(top[0] - row), abs(top[1] - column)) <= 6
    torch.testing.assert_close(net[0].evidence(flawed, -weights)[0], -evidence)


def test_the_grids_evidence_lies_in_its_cell():
    layer = fitted(x := pictures(1, 1, 200, 200), 8, 8, 4)[0]
    weights = torch.zeros(1, layer.features)
    by_part(layer, weights)["grid"].view(3, 3, -1)[0, 2] = 1
    (evidence,) = layer.evidence(x, weights)
    assert evidence[:60, 140:].min() > 0 and not evidence[100:].any() and not evidence[:, :100].any()


def test_mixes_weigh_every_part():
    layer = Pyramid(1, 8)
    for mix in layer.mixes.values():
        assert list(mix) == list(layer.parts)
        assert sum(mix[part] ** 2 * size for part, size in layer.parts.items()) == pytest.approx(layer.features)
    assert all(next(iter(layer.mixes.values())).values())


def test_multiply_adds_are_those_of_the_inner_layers():
    layer, x, counted = Pyramid(3), pictures(1, 3, 97, 224), 0
    for factors in layer.factors(x.shape[1:]):
        level = kernels.reference.shrink(x, factors)
        pooled = kernels.reference.first_layer(level, layer.level_filters())
        with FlopCounterMode(display=False) as counter:
            F.conv2d(level, torch.zeros(32, 3, 4, 4))
            layer.second_conv(layer.second_whitening(pooled))
        counted += counter.get_total_flops() // 2
    assert layer.multiply_adds(x.shape[1:]) == counted


def test_dropping_units_keeps_the_others_features():
    wide, narrow, kept = fitted(x := pictures(2, 1, 70, 70), 12), Network(Pyramid(1, 3)), [7, 2, 9]
    narrow.load_state_dict(
        {key: each[kept] if "second_conv" in key else each for key, each in wide.state_dict().items()}
    )
    before = by_part(narrow[0], wide(x).view(2, -1, 12)[..., kept].flatten(1))
    for part, after in by_part(narrow[0], narrow(x)).items():
        assert "novelty" in part or torch.equal(after, before[part])


def test_constrained_units_learn_and_obey():
    net, x = Network(Pyramid(1, 8, 8, 4), steps=3), pictures(4, 1, 50, 50)
    constrain(net, constraints.Binary())
    before = copy.deepcopy(net)
    net.fit([x])
    for name in ("first_conv", "second_conv"):
        weight = getattr(net[0], name).weight
        assert weight.abs().flatten(1).std(1).max() == 0 and not torch.equal(weight, getattr(before[0], name).weight)
    torch.testing.assert_close(net(x), net[0](x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 3, 40, 40), (1, 1, 22, 40), (1, 1, 40), (1, 1, 40, 40, 40)])
def test_other_shapes_are_refused(shape):
    net = Network(Pyramid(1, 8))
    for call in (net, net[0], net.learn):
        with pytest.raises(InputError, match="at least 23"):
            call(torch.zeros(shape))


def test_other_sizes_and_weights_are_refused():
    with pytest.raises(InputError, match="at least 1"):
        Pyramid(1, 0)
    with pytest.raises(InputError, match="weights of shape"):
        Pyramid(1, 8).evidence(torch.zeros(2, 1, 40, 40), torch.zeros(2, 5))


@needs_onnx
def test_onnx_gives_the_same_features(tmp_path):
    import onnxruntime

    net = fitted(x := pictures(3, 2, 93, 71), 8, 8, 4).eval()
    shapes = [{0: torch.export.Dim("samples")}]
    torch.onnx.export(net, (x[:2],), tmp_path / "net.onnx", input_names=["x"], dynamic_shapes=shapes, verbose=False)
    (features,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(features), net(x), rtol=1e-4, atol=1e-4)
