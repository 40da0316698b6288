"""A linear layer on flat binary features: rows of the weights, summed or changed."""

from dataclasses import replace

import numpy as np
import torch

from plastica.kernels.cpu.threads import kernel, run_ranges
from plastica.kernels.sparse import Sparse


@kernel
def _sum_rows(
    first: int, last: int, index: np.ndarray, starts: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    for sample in range(first, last):
        for one in range(starts[sample, 1]):
            row = np.uint32(index[sample, one])
            for k in range(weight.shape[1]):
                out[np.uint64(sample), k] += weight[row, k]


@kernel
def _change_rows(index: np.ndarray, starts: np.ndarray, weight: np.ndarray, change: np.ndarray) -> None:
    for sample in range(len(index)):
        for one in range(starts[sample, 1]):
            row = np.uint32(index[sample, one])
            for k in range(weight.shape[1]):
                weight[row, k] += change[sample, k]


@kernel
def _keep(index: np.ndarray, starts: np.ndarray, keep: np.ndarray) -> None:
    for sample in range(len(index)):
        count = 0
        for one in range(starts[sample, 1]):
            index[sample, np.uint64(count)] = index[sample, one]
            count += keep[sample, one]
        starts[sample, 1] = count


def thin(x: Sparse, keep: np.ndarray) -> Sparse:
    """Only the ones whose place in `x.index` is true in `keep`."""
    kept = replace(x, index=x.index.copy(), starts=x.starts.copy())
    _keep(kept.index, kept.starts, keep)
    return kept


def linear(x: Sparse, weight: torch.Tensor) -> torch.Tensor:
    out = np.zeros((len(x), weight.shape[1]), np.float32)
    run_ranges(_sum_rows, len(x), x.index.size * weight.shape[1] / 4, x.index, x.starts, weight.detach().numpy(), out)
    return torch.from_numpy(out * x.value)


def linear_update(weight: torch.Tensor, x: Sparse, change: torch.Tensor) -> None:
    _change_rows(x.index, x.starts, weight.detach().numpy(), change.numpy() * x.value)
