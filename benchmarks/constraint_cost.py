"""What a constraint costs: in the small CNN's step, and on one layer beside torch, GeoTorch and Brevitas.

pip install geotorch brevitas && python benchmarks/constraint_cost.py
"""

import copy
import statistics
import time
from functools import partial

import brevitas.nn
import brevitas.quant
import geotorch
import torch
from timing import machine
from torch import nn
from torch.nn.utils import parametrizations

import plastica
from plastica import constrain, constraints
from plastica.constraints.layers import constrained_weights


def race(runners, rounds):
    """Median seconds of each, taking turns. A runner returns the seconds that count."""
    times = {name: [] for name in runners}
    for _ in range(rounds + 2):
        for name, runner in runners.items():
            times[name].append(runner())
    return {name: statistics.median(spent[2:]) for name, spent in times.items()}


def training(model, loss):
    """Forward and backward are timed. The optimiser's step is not, but it makes each pass start from a new θ."""
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)

    def run():
        optimiser.zero_grad()
        started = time.perf_counter()
        loss(model).backward()
        spent = time.perf_counter() - started
        optimiser.step()
        return spent

    return run


def evaluation(model, x):
    @torch.no_grad()
    def run():
        started = time.perf_counter()
        model(x)
        return time.perf_counter() - started

    model.eval()
    return run


def weights_alone(model):
    return sum(layer.weight.sum() for layer in model.modules() if getattr(layer, "weight", None) is not None)


def small_cnn():
    """A constraint's share is too small to show in the step's noise, so it is timed alone."""
    x = torch.randn(128, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    plain = plastica.network("small-cnn", (3, 32, 32))
    step = race({"step": training(plain, lambda model: model(x).square().mean())}, 7)["step"]
    print(f"\nsmall-cnn: forward and backward of 128 pictures take {1000 * step:.0f} ms")
    print("| constraint | ms a step | share of the step | evaluation of one picture ÷ baked |\n|---|---|---|---|")
    for kind in "Binary", "Ternary", "SignedByte", "Bounded", "Tanh", "Positive", "NegativeQuadratic", "Dale":
        model = constrain(copy.deepcopy(plain), getattr(constraints, kind)())
        assert any(map(constrained_weights, model.modules()))
        spent = race({"plain": training(plain, weights_alone), "ours": training(model, weights_alone)}, 20)
        answer = race({"ours": evaluation(model, x[:1]), "baked": evaluation(plastica.bake(model), x[:1])}, 40)
        cost = spent["ours"] - spent["plain"]
        print(f"| {kind} | {1000 * cost:.2f} | {cost / step:.1%} | {answer['ours'] / answer['baked']:.2f} |")


def orthogonal():
    """The peers take a convolution's filters only once they are flattened to a matrix."""
    peers = {
        f"torch, {way}": partial(parametrizations.orthogonal, orthogonal_map=way)
        for way in ("matrix_exp", "cayley", "householder")
    }
    peers |= {
        "torch, householder, no trivialisation": partial(
            parametrizations.orthogonal, orthogonal_map="householder", use_trivialization=False
        )
    }
    peers |= {f"GeoTorch, {way}": partial(geotorch.orthogonal, triv=way) for way in ("expm", "cayley")}
    for title, ours in ("512×512", nn.Linear(512, 512, False)), ("128×128×3×3", nn.Conv2d(128, 128, 3, bias=False)):
        pull = torch.randn(ours.weight.shape).flatten(1)
        layers = {"plastica": constrain(ours, constraints.Orthogonal())}
        for name, apply in peers.items():
            apply(layers.setdefault(name, nn.Linear(*pull.shape[::-1], bias=False)))
        spent = race(
            {
                name: training(layer, lambda m, pull=pull: (m.weight.flatten(1) * pull).sum())
                for name, layer in layers.items()
            },
            5,
        )
        print(f"\n| orthogonal, {title} | ms | ÷ plastica |\n|---|---|---|")
        for name, seconds in spent.items():
            print(f"| {name} | {1000 * seconds:.1f} | {seconds / spent['plastica']:.1f} |")


def binary():
    """Brevitas's cheapest binary quantiser: a constant scale."""
    print("\n| binary layer | plain, ms | plastica adds | Brevitas adds | ratio |\n|---|---|---|---|---|")
    cases = [
        ("1024×1024, batch 32", nn.Linear, brevitas.nn.QuantLinear, (1024, 1024), (32, 1024)),
        ("128×128, batch 32", nn.Linear, brevitas.nn.QuantLinear, (128, 128), (32, 128)),
        ("256×256×3×3, batch 4 of 4×4", nn.Conv2d, brevitas.nn.QuantConv2d, (256, 256, 3), (4, 256, 4, 4)),
    ]
    for title, kind, theirs, sizes, shape in cases:
        x = torch.randn(shape)
        layers = {
            "plain": kind(*sizes),
            "ours": constrain(kind(*sizes), constraints.Binary()),
            "theirs": theirs(*sizes, bias=True, weight_quant=brevitas.quant.SignedBinaryWeightPerTensorConst),
        }
        spent = race(
            {name: training(layer, lambda m, x=x: m(x).square().mean()) for name, layer in layers.items()}, 100
        )
        plain, ours, peer = (1000 * (spent[name] - spent["plain"] * (name != "plain")) for name in layers)
        print(f"| {title} | {plain:.2f} | {ours:.2f} | {peer:.2f} | {ours / peer:.2f} |")


if __name__ == "__main__":
    print(machine())
    small_cnn()
    orthogonal()
    binary()
