"""A device that is not the processor, for machines without a GPU.

Its tensors compute on the processor but call their device "meta". As on a GPU, they cannot be mixed with the host's or
read by NumPy. Every time that the host would have to wait for one is counted.
"""

from contextlib import contextmanager

import torch
import torch._dynamo  # modes import it on first use, which must come before torch.Generator is replaced
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, aten = torch.device("meta"), torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten._unique2, aten.masked_select, aten.bincount}
INDEXING = {aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}
waits = []


class Held(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        options = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        held = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=DEVICE, **options)
        held.inner = inner
        return held

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return _compute(function, arguments, options or {})

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        assert force, "NumPy cannot read a device's tensor"
        return self.detach().cpu().numpy()

    def __deepcopy__(self, memo):
        copy = Held(self.inner.clone())
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy


def _compute(function, arguments, options):
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
    held, kind = any(isinstance(tensor, Held) for tensor in tensors), function.overloadpacket
    there = torch.device(options["device"]) == DEVICE if options.get("device") else held
    if not (held or there):
        return function(*arguments, **options)
    hosted = [tensor for tensor in tensors if not isinstance(tensor, Held) and tensor.ndim]
    if kind is aten.copy_:
        there = isinstance(arguments[0], Held)
    elif held and hosted and not (kind in INDEXING and isinstance(arguments[0], Held)):
        raise RuntimeError(f"{function} got tensors on two devices")
    masked = kind in INDEXING and any(tensor.dtype == torch.bool for tensor in tensors[1:])
    if held and (kind in WAITING or masked or not there or (hosted and kind is not aten._to_copy)):
        waits.append(str(function))
    plain, settings = tree_map_only(Held, lambda tensor: tensor.inner, (arguments, options))
    result = function(*plain, **settings | ({"device": "cpu"} if "device" in options else {}))
    if not there:
        return result
    return return_and_correct_aliasing(function, arguments, options, tree_map_only(torch.Tensor, Held, result))


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return _compute(function, arguments, options or {})


class _Literals(TorchFunctionMode):
    """Tensors that are made from Python's values never reach the dispatcher."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function is torch.Tensor.new_tensor and isinstance(arguments[0], Held):
            return torch.tensor(arguments[1], dtype=arguments[0].dtype).to(DEVICE)
        if function in (torch.tensor, torch.as_tensor) and options.get("device") == DEVICE:
            return function(*arguments, **options | {"device": None}).to(DEVICE)
        return function(*arguments, **options)


@contextmanager
def pretending(monkeypatch):
    generator, adam = torch.Generator, torch.optim.Adam
    monkeypatch.setattr(torch, "Generator", lambda device=None: generator())
    monkeypatch.setattr(torch.optim, "Adam", lambda *groups, **options: adam(*groups, **options | {"fused": None}))
    waits.clear()
    with _Literals(), _Operations():
        yield
