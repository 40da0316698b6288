"""Work that is shared among the processes of one `torchrun` job. This is the only part that sends messages.

Every process runs the same program and holds the same model. Each computes its shard of a batch, and the shards are
summed or gathered. Outside `process_group`, everything acts as for a single process, and torch is not imported.
"""

from plastica.distributed.group import (
    is_main_process,
    local_rank,
    process_group,
    rank,
    shard,
    shard_sizes,
    single_process,
    world_size,
)
from plastica.distributed.objects import all_gather_object, broadcast, interleave, run_tasks
from plastica.distributed.tensors import all_gather, all_reduce, all_reduce_many, all_reduce_statistics, map_shards

__all__ = [
    "all_gather",
    "all_gather_object",
    "all_reduce",
    "all_reduce_many",
    "all_reduce_statistics",
    "broadcast",
    "interleave",
    "is_main_process",
    "local_rank",
    "map_shards",
    "process_group",
    "rank",
    "run_tasks",
    "shard",
    "shard_sizes",
    "single_process",
    "world_size",
]
