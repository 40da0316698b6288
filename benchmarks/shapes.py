"""The time for each operation on shapes that nothing was tuned on, against the tuned ones.

    python benchmarks/shapes.py

A network's operations are its multiplications, and 16 for each value that it reads or makes, as pruning counts them.
For winners they are the additions that the ones of a binary map call for.
"""

import math

import torch
from timing import machine, seconds

from plastica.kernels import cpu
from plastica.model.model import CELLS_PER_BATCH
from plastica.nn import CompetitiveConv, MaxPool, Network, WinnerTakesAll
from plastica.readouts.linear import LinearReadout
from plastica.recipes import catalogue
from plastica.recipes.builder import build
from plastica.recipes.sizing import sized
from plastica.training.pruning import PRODUCTS_PER_VALUE


def features(shape, *changes, name="default"):
    network, size = build(sized(catalogue.load(name, changes), shape, None), shape, 0)
    x = torch.randn(max(8, CELLS_PER_BATCH // math.prod(shape[1:])), *shape)
    operations = size.products + PRODUCTS_PER_VALUE * (size.values + math.prod(shape))
    return lambda: network(x), len(x) * operations


def signals(shape):
    return features(shape, name="signals")


def winners(grid, channels, units, kernel):
    first = Network(CompetitiveConv(3, channels, 1, dims=len(grid)), WinnerTakesAll(), MaxPool(2, 1))
    x, conv = first._features(torch.randn(64, 3, *grid)), CompetitiveConv(channels, units, kernel, dims=len(grid))
    additions = (
        int(x.starts[:, -1].sum())
        / math.prod(x.grid)
        * math.prod(conv.window.output(x.grid))
        * conv.weight[0, 0].numel()
    )
    return lambda: cpu.winners(x[:], conv.weight, conv.window, conv.bias[None]), additions * units


def readout(width, classes):
    layer, x = LinearReadout(width, classes), torch.randn(192, width)
    return lambda: layer(x), x.numel() * (classes + PRODUCTS_PER_VALUE)


def training(shape):
    network, size = build(catalogue.load("small-cnn"), shape, 0)
    x = torch.randn(32, *shape)
    return lambda: network(x).sum().backward(), 3 * len(x) * (size.products + PRODUCTS_PER_VALUE * size.values)


CASES = {
    features: [
        [(3, 32, 32)],
        [(1, 28, 28)],
        [(3, 37, 53)],
        [(5, 32, 32)],
        [(1, 8, 8)],
        [(3, 224, 224)],
        [(1, 224, 224)],
        [(1, 28, 28, 28)],
        [(2, 19, 41, 33)],
        [(3, 32, 32), "self_sizing=false", "layers.1.units=75", "layers.3.components=50", "layers.5.units=1001"],
    ],
    signals: [[(1, 1000)], [(1, 37)], [(5, 333)], [(1, 8191)]],
    winners: [[(15, 15), 128, 1024, 5], [(13, 22), 75, 1001, 5], [(15, 15), 300, 300, 4], [(7, 8, 9), 33, 257, 3]],
    readout: [[12480, 10], [12480, 300], [4099, 2], [4099, 33]],
    training: [[(3, 32, 32)], [(5, 37, 53)], [(1, 16, 16, 16)]],
}


def main():
    print(f"{machine()}\n| job | shape | G operations a second | slower than the first by |\n|---|---|---|---|")
    for job, cases in CASES.items():
        rates = []
        for case in cases:
            work, operations = job(*case)
            rates.append(operations / seconds(work, 7) / 1e9)
            print(
                f"| {job.__name__} | {' '.join(map(str, case)):.50} | {rates[-1]:.0f} | {rates[0] / rates[-1]:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
