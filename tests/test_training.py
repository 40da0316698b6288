import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import fit
from torch.testing import assert_close

from plastica import InputError
from plastica.data import Dataset
from plastica.kernels import cpu
from plastica.model.augmentation import BatchRandom
from plastica.model.preprocessing import Preprocessing
from plastica.readouts.linear import LinearReadout
from plastica.recipes import catalogue, schema

SMALL = ["layers.1.size=2", "layers.1.stride=1", "layers.2.units=64", "learning.steps=600", "readout.steps=1000"]


@pytest.mark.parametrize("sparse", [False, True])
def test_a_readouts_gradient_is_the_plain_one(sparse):
    x = cpu.flatten(cpu.one_hot(torch.randint(4, (6, 5), dtype=torch.int32), torch.empty(4)))
    readout, labels = LinearReadout(20, 3), torch.randint(3, (6,))
    readout.weight.normal_()
    plain, weight, bias = (tensor.clone().requires_grad_() for tensor in (x.to_dense(), readout.weight, readout.bias))
    F.cross_entropy(plain @ weight + bias, labels).backward()
    features = x if sparse else x.to_dense().requires_grad_()
    F.cross_entropy(readout.requires_grad_()(features), labels).backward()
    assert_close([readout.weight.grad, readout.bias.grad], [weight.grad, bias.grad])
    assert sparse or torch.allclose(features.grad, plain.grad)


@pytest.mark.parametrize(("name", "changes", "floor"), [("paper-mnist-tuned", SMALL, 0.88), ("fast", [], 0.98)])
def test_recipes_classify_digits_and_the_test_data_teaches_nothing(digits, name, changes, floor):
    recipe = catalogue.load(name, changes)
    (watched, *_), (alone, *_) = fit(recipe, *digits), fit(recipe, digits[0])
    assert watched.history.scores["accuracy"] == pytest.approx(alone.accuracy(digits[1]))
    assert watched.history.scores["accuracy"] > floor
    assert_close(watched.state_dict(), alone.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("helps", [False, True])
def test_mirror_images_are_kept_only_where_they_help(digits, helps):
    data = digits[0].subset(np.arange(300))
    if helps:
        data.samples[::2] = data.samples[::2, ..., ::-1].copy()
    assert fit(catalogue.load("fast"), data)[0].mirrored == helps


def test_probabilities_are_calibrated(digits):
    noisy = [
        Dataset(data.samples + np.random.default_rng(1).normal(0, 110, data.samples.shape), data.labels)
        for data in digits
    ]
    model, *_ = fit(catalogue.load("fast"), *noisy)
    assert model.history.scores["accuracy"] < 0.85
    assert model.outputs(noisy[1]).max(1).mean() == pytest.approx(model.history.scores["accuracy"], abs=0.05)


def test_backpropagation_learns_and_leaves_the_global_generator_alone(digits):
    changes = ["layers.0.padding=2", "layers.2.padding=2", "readout.steps=200", "readout.rate=0.2"]
    state = torch.get_rng_state()
    assert fit(catalogue.load("paper-mnist-backprop", changes), *digits)[0].history.scores["accuracy"] > 0.9
    assert torch.equal(torch.get_rng_state(), state)


def test_inputs_are_standardised_and_other_scales_are_refused():
    pictures = np.random.default_rng(0).integers(256, size=(30, 2, 5, 5), dtype=np.uint8)
    pictures[:, 1] = 9
    inputs = Preprocessing(schema.Input(), (2, 5, 5))
    inputs.fit([Dataset(pictures[:10]), Dataset(pictures[10:])])
    batch = inputs(pictures)
    assert_close([batch[:, 0].mean(), batch[:, 0].std(correction=0)], [torch.tensor(0.0), torch.tensor(1.0)])
    assert batch[:, 1].abs().max() < 1e-6
    assert_close(inputs(pictures / 255), batch)
    with pytest.raises(InputError, match="reach 255"):
        inputs.check(Dataset(pictures.astype(np.float32)))


def test_training_sees_five_crops_and_their_flips_and_prediction_the_centre():
    inputs = Preprocessing(schema.Input(crop=2, flip=True), (1, 4, 4))
    pictures = np.broadcast_to(np.arange(16.0).reshape(1, 4, 4), (300, 1, 4, 4))
    assert inputs(pictures)[:, 0, 0].unique(dim=0).tolist() == [[5, 6]]
    seen = {
        tuple(row) for row in inputs(pictures, BatchRandom(np.random.default_rng(0), len(pictures)))[:, 0, 0].tolist()
    }
    assert seen == {pair for corner in (0, 2, 5, 8, 10) for pair in ((corner, corner + 1), (corner + 1, corner))}
