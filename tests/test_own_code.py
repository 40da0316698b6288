"""A user's own layers, rules, constraints and readouts work wherever ours do."""

import copy
import json
from typing import Literal

import numpy as np
import pytest
import torch
from own_code import Halves, Oja, OwnLearn, Prototypes
from support import fit
from torch import nn
from torch.testing import assert_close

import plastica
from plastica import CompetitiveClassifier, CompetitiveFeatures, InputError, constrain, constraints
from plastica.nn import Branches, CompetitiveConv, GaussianPool, MaxPool, Network, Rectify, Whitening, WinnerTakesAll
from plastica.readouts.base import LinearFit, Readout, Rows, SolvedSettings
from plastica.recipes import catalogue


@pytest.fixture(scope="module")
def split(digits):
    return digits[0].samples[:300], digits[0].labels[:300], digits[1].samples, digits[1].labels


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize("wrap", [lambda layer: layer, Wrapper, nn.Sequential, Network, Branches])
def test_a_users_layer_learns_wherever_it_stands(wrap):
    alone, batches = Prototypes(1, 4), torch.randn(3, 5, 1, 6, 6)
    Network(nn.Tanh(), wrap(inside := copy.deepcopy(alone)), MaxPool(2)).fit(batches)
    for batch in batches:
        alone.step(alone.statistics(batch.tanh()))
    assert inside.seen == 15
    assert_close(inside.state_dict(), alone.state_dict())


def test_a_users_layer_learns_in_its_turn_between_whitenings():
    net = Network(Whitening(1, 2, 2), Prototypes(2, 4), Whitening(4, 3), steps=4).fit(torch.randn(2, 5, 1, 6, 6))
    assert net[1].seen == 20 and net[2].frozen


class OwnStatistics(CompetitiveConv):
    def statistics(self, batch):
        return super().statistics(-batch)


class OwnActivation(WinnerTakesAll):
    def forward(self, x):
        return super().forward(-x)


@pytest.mark.parametrize("kind", [OwnStatistics, OwnLearn])
def test_a_subclass_is_never_bypassed(kind):
    layer, x = kind(1, 4, 3, rate=0.1), torch.randn(5, 1, 6, 6)
    (plain := CompetitiveConv(1, 4, 3, rate=0.1)).load_state_dict(layer.state_dict())
    net = Network(layer, OwnActivation()).fit([x])
    plain.learn(-x)
    assert_close(layer.state_dict(), plain.state_dict())
    assert torch.equal(net(x), WinnerTakesAll()(-plain(x)))


def test_a_layer_that_is_never_called_is_named():
    skipping = Wrapper(Prototypes(1, 4))
    skipping.forward = lambda x: x
    with pytest.warns(UserWarning, match="Prototypes learns nothing"):
        Network(skipping).learn(torch.randn(2, 1, 6, 6))


def test_small_steps_add_up_under_a_constraint():
    net = constrain(Network(Prototypes(1, 4)), constraints.Binary())
    before = net[0].weight.clone()
    net.fit([-before.sum(0, keepdim=True).expand(2, 1, 3, 3)] * 60)
    assert constraints.check(net) and (net[0].weight.sign() != before.sign()).any()


NETWORKS = {
    "layer": lambda: Network(Prototypes(1, 16), MaxPool(2, 1), steps=20),
    "rule": lambda: Network(CompetitiveConv(1, 16, 3, rule=Oja(), rate=1e-3), Rectify(), GaussianPool(4), steps=5),
    "constrained": lambda: constrain(Network(Prototypes(1, 32), MaxPool(2, 1), steps=5), constraints.Ternary()),
    "torch": lambda: Network(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), OwnLearn(16, 16, 2), steps=5),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_an_estimator_trains_a_copy_of_a_network_and_saves_it(kind, split, tmp_path):
    (X, y, X_test, y_test), net = split, NETWORKS[kind]()
    before, fitted = copy.deepcopy(net.state_dict()), CompetitiveClassifier(net).fit(X, y)
    assert_close(net.state_dict(), before)
    assert any(not torch.equal(fitted.network_.state_dict()[name], before[name]) for name in before)
    assert fitted.score(X_test, y_test) > 0.8
    fitted.save(tmp_path / "run")
    loaded = plastica.load(tmp_path / "run")
    assert np.array_equal(loaded.predict_proba(X_test), fitted.predict_proba(X_test))
    assert kind != "constrained" or constraints.check(loaded.network_)


def test_settings_take_a_rule_and_a_constraint(split, tmp_path):
    settings = {
        "learning.rule": Oja(),
        "learning.steps": 2,
        "layers.1.constraint": Halves(),
        "constraint": constraints.Binary(),
    }
    (fitted := CompetitiveFeatures("fast", settings=settings).fit(split[0])).save(tmp_path / "run")
    loaded = plastica.load(tmp_path / "run")
    assert np.array_equal(loaded.transform(split[2]), fitted.transform(split[2]))
    assert type(loaded.network_[1].rule) is Oja and Halves().contains(loaded.network_[1].weight)
    assert len(constraints.check(loaded.network_)) == 2


def test_a_run_never_imports_or_holds_code(split, tmp_path):
    CompetitiveFeatures(NETWORKS["layer"]()).fit(split[0]).save(tmp_path / "run")
    text = (manifest := tmp_path / "run" / "run.json").read_text()
    for module, name in ("this", "Prototypes2"), ("subprocess", "Popen"), ("torch.fx.graph_module", "GraphModule"):
        manifest.write_text(text.replace('"own_code"', json.dumps(module)).replace('"Prototypes"', json.dumps(name)))
        with pytest.raises(InputError, match=f"class {module}.{name}; import"):
            plastica.load(tmp_path / "run")
    manifest.write_text(text.replace('"own_code"', '"__main__"'))
    assert type(plastica.load(tmp_path / "run").network_[0]) is Prototypes
    (fitted := CompetitiveFeatures(NETWORKS["layer"]()).fit(split[0])).network_[0].squash = torch.tanh
    with pytest.raises(InputError, match="stores no code"):
        fitted.save(tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_a_setting_that_cannot_reach_a_users_network_is_refused(split):
    with pytest.raises(InputError, match=r"learning\.rate cannot be set"):
        CompetitiveFeatures(NETWORKS["layer"](), settings={"learning.rate": 1}).fit(split[0])


class NearestMean(Readout):
    def solve(self, unlabelled=None, constraint=None):
        rows = Rows.concatenate(self.rows)
        one_hot = rows.target_matrix(self.outputs)
        means = rows.x.T @ one_hot / one_hot.sum(0)
        bias = -means.square().sum(0) / 2
        return LinearFit(means, bias, rows._replace(x=rows.x @ means + bias))


class NearestMeanSettings(SolvedSettings):
    type: Literal["ridge"] = "ridge"

    def create(self, features, outputs, seed):
        return NearestMean(self, features, outputs)


def test_a_readout_is_one_method(digits):
    recipe = catalogue.load("fast", ["input.mirror=never"]).model_copy(update={"readout": NearestMeanSettings()})
    assert fit(recipe, digits[0].subset(np.arange(300)), validate=True).predictions.scores["accuracy"] > 0.8
