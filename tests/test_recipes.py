import pytest
import torch

import plastica
from plastica import InputError
from plastica.nn import CompetitiveConv
from plastica.recipes import catalogue, files


@pytest.mark.parametrize(
    ("name", "shape", "features"),
    [
        ("paper-mnist", (1, 28, 28), 8192),
        ("paper-mnist", (2, 40), 3584),
        ("paper-mnist", (1, 16, 16, 16), 512),
        ("paper-mnist-tuned", (1, 28, 28), 8192),
        ("paper-cifar10", (3, 32, 32), 51200),
        ("paper-cifar10-tuned", (3, 32, 32), 51200),
        ("paper-imagenet", (3, 227, 227), 51200),
        ("paper-mnist-backprop", (1, 28, 28), 100),
        ("paper-cifar10-backprop", (3, 32, 32), 4096),
    ],
)
def test_networks_have_the_papers_sizes(name, shape, features):
    net, x = plastica.network(name, input_shape=shape), torch.rand(2, *shape)
    net.learn(x)
    assert net(x).shape == (2, features)


@pytest.mark.parametrize("name", ["fast", "default", "large"])
@pytest.mark.parametrize(
    "shape", [(1, 8, 8), (3, 32, 32), (5, 512, 300), (1, 2, 90), (1, 1), (3, 9000), (1, 28, 28, 28)]
)
def test_self_sizing_recipes_fit_any_shape_within_their_width(name, shape):
    widest = plastica.network(name, (3, 32, 32))(torch.zeros(1, 3, 32, 32)).shape[1]
    few, many = (plastica.network(name, shape, samples=count)(torch.rand(1, *shape)) for count in (20, 10**7))
    assert few.isfinite().all()
    if len(shape) == 2:
        assert many.shape[1] <= min(few.shape[1], 4608) and few.shape[1] <= 50_000
    elif min(shape[1:]) > 64:
        assert few.shape[1] == many.shape[1] == plastica.network("pictures", (1, 96, 96))[0].features
    else:
        assert max(few.shape[1], many.shape[1]) <= widest


def test_steps_shrink_for_each_convolution_counted_back_from_the_last():
    convs = [m for m in plastica.network("paper-mnist", (1, 28, 28)).modules() if isinstance(m, CompetitiveConv)]
    assert [conv.rate for conv in convs] == pytest.approx([0.64e-4, 0.8e-4, 1e-4])
    assert [conv.conscience.rate for conv in convs] == pytest.approx([0.0064, 0.008, 0.01])


@pytest.mark.parametrize("name", ["paper-mnist", "paper-mnist-backprop"])
def test_the_seed_alone_decides_the_weights(name):
    state = torch.get_rng_state()
    a, b, c = (next(plastica.network(name, (1, 28, 28), seed=seed).parameters()) for seed in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_printed_recipe_saved_by_notepad_loads_the_same(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(files.text("paper-mnist"), encoding="utf-8-sig", newline="\r\n")
    assert catalogue.load(path) == catalogue.load("paper-mnist")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("learning.stepz=3", "learning.stepz is not a known key; did you mean steps"),
        ("layers.0.units=0", "layers.0.units is not valid"),
        ("layers.9.units=1", "no place 'layers.9.units'"),
        ("learning.rate=nan", "learning.rate is not valid"),
        ("learning.conscience=guilty", "'integrated'"),
        ("learning", "KEY=VALUE"),
        ("layers.2.kernels=[4, 3]", "layer 2 .* no common centre"),
        ("layers.2.units=999999999", "past the limit"),
    ],
)
def test_a_bad_setting_is_named(change, message):
    with pytest.raises(InputError, match=message):
        plastica.network("paper-mnist", (1, 28, 28), settings=[change])
