"""Networks, rules and constraints as JSON, without their weights.

An object is stored as its class's name and its attributes. Reading finds the class among those that are already
imported, and calls no constructor, so a file never chooses code to import or to run.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plastica.constraints import Constraint
from plastica.constraints.layers import constrained_weights, set_constrained_weights, unconstrained
from plastica.constraints.weight import ConstrainedWeight
from plastica.errors import InputError
from plastica.kernels import Window
from plastica.kernels.bank import Band
from plastica.nn import Conscience
from plastica.nn.rules import Rule

BASES = nn.Module, Rule, Constraint, Conscience, Window, Band
BLANK = vars(nn.Module())
LIBRARIES = "plastica", "torch"


def describe(value: Any) -> Any:
    """Return `value` as JSON data. What cannot be stored, such as a function, is left as it is."""
    if isinstance(value, BASES):
        return _describe_module(value) if isinstance(value, nn.Module) else _describe_object(value, {})
    if isinstance(value, Tensor | np.ndarray):
        return {"$array" if isinstance(value, np.ndarray) else "$tensor": value.tolist(), "dtype": str(value.dtype)}
    if isinstance(value, tuple | list):
        return list(map(describe, value)) if isinstance(value, list) else {"$tuple": describe(list(value))}
    if isinstance(value, dict):
        return {"$dict": [[describe(key), describe(item)] for key, item in value.items()]}
    return value.item() if isinstance(value, np.generic) else value


def _describe_object(value: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    attributes = value._asdict() if isinstance(value, Band) else vars(value)
    changed = {name: describe(item) for name, item in attributes.items() if name not in defaults}
    return {"$class": type(value).__qualname__, "module": type(value).__module__, "attributes": changed}


def _describe_module(module: nn.Module) -> dict[str, Any]:
    constraints = {name: [describe(w.requested), w.inputs_first] for name, w in constrained_weights(module).items()}
    with unconstrained(module):
        described = _describe_object(module, BLANK)
        tensors = {
            kind: {name: _layout(tensor) for name, tensor in vars(module)[f"_{kind}"].items()}
            for kind in ("parameters", "buffers")
        }
    for name in module._non_persistent_buffers_set:
        tensors["buffers"][name] = describe(module._buffers[name])
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    children = {name: describe(child) for name, child in module._modules.items()}
    parts = tensors | {"children": children, "constraints": constraints, "hooks": hooks}
    return described | {name: part for name, part in parts.items() if part}


def _layout(tensor: Tensor | None) -> dict[str, Any] | None:
    if tensor is None:
        return None
    order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
    return {"$empty": list(tensor.shape), "order": order, "dtype": str(tensor.dtype)}


def rebuild(data: Any) -> Any:
    """Return the objects that `describe` gave `data` for. A module's weights are blank, for `load_state_dict`."""
    match data:
        case {"$class": name, "module": module, "attributes": attributes}:
            kind = _imported_class(name, module)
            if kind is Band:
                return Band(**attributes)
            value: Any = object.__new__(kind)
            if isinstance(value, nn.Module):
                _fill_module(value, data)
            vars(value).update(rebuild(attributes))
            return value
        case {"$empty": shape, "order": order, "dtype": dtype}:
            return torch.empty_permuted(shape, order, dtype=_dtype(dtype)).zero_()
        case {"$tensor": values, "dtype": dtype}:
            return torch.tensor(values, dtype=_dtype(dtype))
        case {"$array": values, "dtype": dtype}:
            return np.array(values, dtype)
        case {"$tuple": items}:
            return tuple(rebuild(items))
        case {"$dict": pairs}:
            return dict(rebuild(pairs))
        case dict():
            return {key: rebuild(item) for key, item in data.items()}
    return list(map(rebuild, data)) if isinstance(data, list) else data


def _fill_module(module: nn.Module, data: dict[str, Any]) -> None:
    nn.Module.__init__(module)
    for name, tensor in rebuild(data.get("parameters", {})).items():
        module._parameters[name] = tensor if tensor is None else nn.Parameter(tensor, requires_grad=False)
    for name, layout in data.get("buffers", {}).items():
        module.register_buffer(name, rebuild(layout), persistent=layout is None or "$empty" in layout)
    module._modules.update(rebuild(data.get("children", {})))
    if constraints := rebuild(data.get("constraints", {})):
        set_constrained_weights(module, {name: ConstrainedWeight(*each) for name, each in constraints.items()})


def _dtype(name: str) -> torch.dtype:
    return vars(torch)[name.removeprefix("torch.")]


def subclasses(*bases: type) -> Iterator[Any]:
    """Yield the classes and all that derive from them."""
    for base in bases:
        yield base
        yield from subclasses(*base.__subclasses__())


def _imported_class(name: str, module: str) -> type:
    """Find a class by name. It may have moved within its library; a user's may have moved from a script to any file."""

    def library(path: str) -> str | None:
        return package if (package := path.partition(".")[0]) in LIBRARIES else None

    found = [
        kind
        for kind in subclasses(*BASES)
        if kind.__qualname__ == name
        and library(kind.__module__) == library(module)
        and (library(module) != "torch" or kind.__module__.startswith("torch.nn.modules."))
    ]
    if exact := [kind for kind in found if kind.__module__ == module]:
        return exact[-1]
    if len(set(found)) != 1:
        raise InputError(f"the run uses the class {module}.{name}; import or define it in Python, then load the run")
    return found[0]
