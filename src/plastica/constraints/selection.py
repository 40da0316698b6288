"""Selectors, which decide which weights of a model get which constraint."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.utils import parametrize

from plastica.constraints.base import Constraint
from plastica.constraints.compose import PerGate
from plastica.constraints.layers import local_parameters
from plastica.constraints.smooth import Custom
from plastica.errors import InputError

type Selector = str | type[nn.Module] | nn.Module
type Selection = Selector | Iterable[Selector] | None
type Rule = Constraint | Callable[[Tensor], Tensor]
type Rules = Rule | Mapping[Selector, Rule | None]


class ParameterRef(NamedTuple):
    """A parameter, with the named modules that contain it from the model inwards."""

    path: tuple[tuple[str, nn.Module], ...]
    local_name: str
    parameter: Tensor

    @property
    def layer(self) -> nn.Module:
        return self.path[-1][1]

    @property
    def name(self) -> str:
        return f"{self.path[-1][0]}.{self.local_name}".removeprefix(".")

    @property
    def inputs_first(self) -> bool:
        """Whether the weight is stored as (inputs, units). A layer can say so with an attribute of this name."""
        return bool(getattr(self.layer, "transposed", False) or getattr(self.layer, "inputs_first", False))

    @property
    def is_weight_matrix(self) -> bool:
        scales = isinstance(self.layer, nn.LayerNorm | nn.RMSNorm)
        return "weight" in self.local_name and self.parameter.ndim > 1 and not scales

    def matches(self, selector: Selector) -> bool:
        if isinstance(selector, str):
            return any(fnmatchcase(name, selector) for name in (self.name, *(name for name, _ in self.path)))
        return any(
            isinstance(module, selector) if isinstance(selector, type) else module is selector
            for _, module in self.path
        )

    def is_named(self, selector: Selector) -> bool:
        return isinstance(selector, str) and selector.rpartition(".")[2] == self.local_name and self.matches(selector)


def parameter_refs(
    module: nn.Module, name: str = "", outer: tuple[tuple[str, nn.Module], ...] = ()
) -> Iterator[ParameterRef]:
    path = (*outer, (name, module))
    yield from (ParameterRef(path, *own) for own in local_parameters(module))
    if parametrize.is_parametrized(module):
        yield from (ParameterRef(path, own, getattr(module, own)) for own in module.parametrizations)  # type: ignore[union-attr]
    for child_name, child in module.named_children():
        if child_name != "parametrizations":
            yield from parameter_refs(child, f"{name}.{child_name}".removeprefix("."), path)


def select(model: nn.Module, rules: Rules, only: Selection, skip: Selection) -> list[tuple[ParameterRef, Constraint]]:
    """Return each chosen weight with its constraint. In a mapping, the first selector that matches decides."""
    table = dict(rules) if isinstance(rules, Mapping) else {model: rules}
    wanted, unwanted, everywhere = _as_list(only), _as_list(skip), list(parameter_refs(model))
    if any(isinstance(ref.parameter, nn.UninitializedParameter) for ref in everywhere):
        raise InputError("the model has lazy layers with no weights yet; call it once on a batch first")
    for selector in (*table, *wanted, *unwanted):
        if selector is not model and not any(ref.matches(selector) for ref in everywhere):
            names = ", ".join([ref.name for ref in everywhere if ref.is_weight_matrix][:5])
            raise InputError(f"{selector!r} matches no weight of the model; use a layer's type, or names like {names}")
    chosen = []
    for ref in everywhere:
        rule = next((rule for selector, rule in table.items() if ref.matches(selector)), None)
        eligible = ref.is_weight_matrix or any(map(ref.is_named, (*table, *wanted)))
        within = (only is None or any(map(ref.matches, wanted))) and not any(map(ref.matches, unwanted))
        if rule is not None and eligible and within and ref.parameter.numel():
            chosen.append((ref, _constraint(rule, ref)))
    if not chosen:
        raise InputError(
            "no weight is selected; choose linear, convolutional, recurrent, attention or embedding layers"
        )
    return chosen


def _as_list(selection: Selection) -> list[Selector]:
    return [selection] if isinstance(selection, str | type | nn.Module) else list(selection or ())


def _constraint(rule: Any, ref: ParameterRef) -> Constraint:
    if not isinstance(ref.parameter, nn.Parameter) or ref.local_name.endswith(("weight_orig", "weight_v")):
        raise InputError(f"{ref.name} is already computed by a torch parametrisation; remove that, or skip the layer")
    if isinstance(rule, type) and issubclass(rule, Constraint):
        raise InputError(f"{rule.__name__} is a class; pass {rule.__name__}()")
    if isinstance(rule, PerGate):
        return rule.for_gates(_gates(ref))
    if isinstance(rule, Constraint):
        return rule
    if isinstance(rule, nn.Module) or not callable(rule):
        raise InputError(f"{rule!r} is no constraint on weights; pass one such as constraints.Binary(), or a function")
    return Custom(rule)


def _gates(ref: ParameterRef) -> int:
    if isinstance(ref.layer, nn.RNNBase | nn.RNNCellBase) and not ref.local_name.startswith("weight_hr"):
        return len(ref.parameter) // ref.layer.hidden_size
    return 3 if ref.local_name == "in_proj_weight" else 1
