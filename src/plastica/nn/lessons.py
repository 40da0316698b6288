"""Who learns when."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from plastica.nn.competitive import CompetitiveConv
from plastica.nn.whitening import Whitening


class Lessons(list[tuple[Any, Any]]):
    """Pairs of a layer and the additive statistics that its `step` takes, gathered for `pupils` in one pass."""

    def __init__(self, pupils: Iterable[nn.Module]) -> None:
        super().__init__()
        self.pupils = set(pupils)

    def concern(self, module: nn.Module) -> bool:
        """Whether a pupil is in `module`."""
        return not self.pupils.isdisjoint(module.modules())


def stages(network: nn.Module) -> list[list[nn.Module]]:
    """Each whitening is fitted alone. The competitive layers between two of them learn together."""
    groups: list[list[nn.Module]] = [[]]
    for module in network.modules():
        if isinstance(module, Whitening):
            groups += [[module], []]
        elif isinstance(module, CompetitiveConv):
            groups[-1].append(module)
    return [group for group in groups if group]
