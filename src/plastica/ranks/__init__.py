"""Work that is shared among the processes of one `torchrun` job.

Every process runs the same program and holds the same model. Each computes its share of a batch, and the shares are
summed or joined. Outside `together`, all of this does what a single process would, and torch is not imported.
"""

from plastica.ranks.objects import dealt, each, first, in_turns
from plastica.ranks.team import alone, on_this_machine, rank, share, shares, size, together
from plastica.ranks.tensors import by_rows, joined, pooled, total, totals

__all__ = [
    "alone",
    "by_rows",
    "dealt",
    "each",
    "first",
    "in_turns",
    "joined",
    "on_this_machine",
    "pooled",
    "rank",
    "share",
    "shares",
    "size",
    "together",
    "total",
    "totals",
]
