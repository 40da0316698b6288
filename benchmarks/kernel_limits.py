"""How far each kernel is from this machine's limit, on one thread.

    python benchmarks/kernel_limits.py CIFAR10_FOLDER

Each limit is measured here too: the register tile of a matrix product on data in the L1 cache, loads from the L1
cache, and increments of counters in the L1 cache.
"""

import argparse
from functools import partial
from itertools import islice
from pathlib import Path

import numba
import numpy as np
import torch
from plastica.kernels.cpu.size.products import BLOCK, products
from step_speed import prepare
from timing import machine, seconds

import plastica
from plastica.kernels import cpu, reference
from plastica.kernels.cpu.patches import patches_of
from plastica.kernels.cpu.simd import LANES, load, peek, store
from plastica.kernels.cpu.threads import scratch
from plastica.readouts.ridge import panels
from plastica.recipes import catalogue

REPEATS = 20_000


@numba.njit
def _multiply(values, taps, panel):
    for _ in range(REPEATS):
        u = products(values, (0, 128, 256, 384, 512, 640), taps, panel, 0)
        store(values, 768, u[0] + u[1] + u[2] + u[3] + u[4] + u[5])


@numba.njit
def _load(table, offsets):
    total = load(table, 0, 64)
    for _ in range(REPEATS):
        for offset in offsets:
            total = total + load(table, offset, 64)
    store(table, 0, total)


@numba.njit
def _count(counters, places):
    for _ in range(REPEATS // 100):
        for i in range(len(places)):
            counters[peek(places, i)] += np.float32(1)


def limits():
    """Per second: float32 operations, bytes from the L1 cache, and scattered increments."""
    panel, table = scratch("panel", (128, LANES), np.float32), scratch("table", (64, 128), np.uint16)
    panel[:] = 1
    values, taps, offsets = np.ones(1024, np.float32), np.arange(128), np.arange(64) * 128
    counters, places = np.zeros(3200, np.float32), np.random.default_rng(0).permutation(3200).astype(np.uint16)
    return {
        "GFLOP/s": 2 * BLOCK * panel.size * REPEATS / seconds(lambda: _multiply(values, taps, panel), 5),
        "GB/s": table.nbytes * REPEATS / seconds(lambda: _load(table, offsets), 5),
        "G increments/s": len(places) * (REPEATS // 100) / seconds(lambda: _count(counters, places), 5),
    }


def paper_kernels(path):
    """Yields (name, call, work, unit), for paper-cifar10 with every unit at work."""
    model, batches = prepare(catalogue.load("paper-cifar10-tuned"), path)
    network, x = model.network.fit(islice(batches, 300)), next(batches)
    first, biases = network[0], torch.zeros(2, 128)
    flops = 2 * len(x) * 30 * 30 * first.weight.numel()
    yield "first layer's winners", lambda: cpu.winners(x, first.weight, first.window, biases), flops, "GFLOP/s"
    cells = network[:3]._features(x)
    for conv, _ in network[3]:
        name, ones = "×".join(map(str, conv.window.size)), len(patches_of(cells, conv.window).columns)
        wins = conv.statistics(cells)

        def search(conv=conv):
            cpu.winners(cells, conv.weight, conv.window, conv.bias[None])

        def update(conv=conv, wins=wins):
            cpu.move(conv.weight, wins.sums[0], wins.counts[0], conv.rate)

        yield f"{name} sparse winners", search, ones * conv.out_channels, "GB/s"
        yield f"{name} update and normalisation", update, ones, "G increments/s"


def default_kernels():
    network = plastica.network("default", (3, 32, 32))
    second = network[4][1]
    for name, layers, shape, positions in [
        ("first whitening", network[:1], (3, 32, 32), 29 * 29),
        ("first graded layer", network[1:4], (24, 29, 29), 29 * 29),
        ("second whitening", second[1:2], (64, 10, 10), 100),
        ("second graded layer", second[2:5], (80, 10, 10), 100),
    ]:
        x = torch.randn(200, *shape).contiguous(memory_format=torch.channels_last)
        yield name, lambda layers=layers, x=x: layers(x), 2 * len(x) * positions * layers[0].weight.numel(), "GFLOP/s"
    rows = torch.randn(2048, 4096)
    gram = panels.zeros(4096, rows)
    for name, backend in ("Gram matrix", cpu), ("the same by torch, in float32", reference):
        yield name, partial(backend.add_gram, gram, rows, 1), 2048 * 4096**2, "GFLOP/s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    jobs = [*paper_kernels(parser.parse_args().data), *default_kernels()]
    torch.set_num_threads(1)
    limit = limits()
    print(f"{machine()}\n| kernel | ms | rate | limit | share |\n|---|---|---|---|---|")
    for name, call, work, unit in jobs:
        time = seconds(call, 9)
        rate, most = work / time / 1e9, limit[unit] / 1e9
        print(f"| {name} | {time * 1e3:.1f} | {rate:.3g} {unit} | {most:.3g} | {rate / most:.0%} |")


if __name__ == "__main__":
    main()
