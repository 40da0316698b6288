"""A linear layer on dense features. Each sample's sum has one fixed order, so that it is the same in any batch."""

import numpy as np
import torch

from plastica.kernels.cpu.products import BLOCK, block_from, products
from plastica.kernels.cpu.simd import LANES, load, store
from plastica.kernels.cpu.threads import kernel, ranges, run, threads_for

DEPTH = 384
"""Features in one panel of the weights, which then fits the L1 cache."""


@kernel
def _multiply(first: int, last: int, x: np.ndarray, weight: np.ndarray, out: np.ndarray) -> None:
    features, outputs = weight.shape
    panel, columns = np.zeros((DEPTH, LANES), np.float32), np.arange(DEPTH)
    for start in range(0, features, DEPTH):
        depth = min(DEPTH, features - start)
        for lane in range(0, outputs, LANES):
            for k in range(depth):
                # Lanes past a row's end hold the next row's weights; their sums are dropped.
                at = (start + k) * outputs + lane
                if at + LANES <= weight.size:
                    store(panel, k * LANES, load(weight, at, LANES))
                else:
                    for i in range(min(LANES, outputs - lane)):
                        panel[k, i] = weight[start + k, lane + i]
            for row in range(first, last, BLOCK):
                a, b, c, d, e, f = block_from(row, last)
                origins = a * features, b * features, c * features, d * features, e * features, f * features
                sums = products(x.ravel()[start:], origins, columns[:depth], panel, 0)
                for j in range(min(BLOCK, last - row)):
                    at = (row + j) * out.shape[1] + lane
                    store(out, at, load(out, at, LANES) + sums[j])


def linear(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    out = np.zeros((len(x), -(-weight.shape[1] // LANES) * LANES), np.float32)
    arrays = [np.ascontiguousarray(each.numpy(force=True)) for each in (x, weight)]
    # Each task copies all the weights into panels, so there are no more tasks than threads.
    threads = threads_for(out.size * len(weight) / 12)
    run(lambda span: _multiply(*span, *arrays, out), ranges(len(x), threads), threads)
    return torch.from_numpy(out[:, : weight.shape[1]].copy())
