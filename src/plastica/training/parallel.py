"""Backpropagation on a share of each batch."""

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from plastica import ranks
from plastica.errors import InputError


def parallel(module: nn.Module, batch: int) -> nn.Module:
    """`module`, whose gradients become the mean of all the processes'."""
    if ranks.size() == 1:
        return module
    if batch < ranks.size():
        raise InputError(
            f"{ranks.size()} processes cannot share a batch of {batch}; start fewer, or raise readout.batch"
        )
    return DistributedDataParallel(module, forward_sync_buffers=False)
