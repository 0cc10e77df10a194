"""Tensors that say they are on a GPU and are as strict as one, but compute on the CPU."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from mutators.device import TorchDevice

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_WAITS = {"__bool__", "item", "tolist", "__int__", "__float__", "__index__", "nonzero", "cpu"}
_MAY_MIX = {"__getitem__", "copy_", "_has_compatible_shallow_copy_type"}


class CudaTensor(torch.Tensor):
    waits = 0
    """How often Python has waited for a value."""
    device, is_cuda, is_cpu = CUDA, True, False

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name, given = getattr(func, "__name__", ""), pytree.tree_leaves([args, kwargs])
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        on_host = (each for each in given if isinstance(each, np.ndarray | torch.Tensor))
        if name not in _MAY_MIX and any(e.ndim for e in on_host if not isinstance(e, cls)):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        cls.waits += name in _WAITS
        result = super().__torch_function__(func, (cls,), args, kwargs)
        return result.as_subclass(torch.Tensor) if name == "cpu" else result

    def new_empty(self, *args, **kwargs):  # `deepcopy` asks for it.
        return torch.Tensor.new_empty(self, *args, **kwargs).as_subclass(CudaTensor)


class _Placing(TorchFunctionMode):
    """Gives each result the type that stands for the device which the call names."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        given, kwargs = [*args, *(kwargs or {}).values()], kwargs or {}
        named = [each for each in given if isinstance(each, torch.device)]
        if not named or func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        args, kwargs = pytree.tree_map_only(torch.device, _backing, (args, kwargs))
        result = func(*args, **kwargs)
        kind = CudaTensor if named[0].type == "cuda" else torch.Tensor
        is_placed = not torch.is_tensor(result) or isinstance(result, CudaTensor) == (
            kind is CudaTensor
        )
        return result if is_placed else result.as_subclass(kind)


def _backing(device):
    return CPU if device.type == "cuda" else device


@contextmanager
def fake_gpu(monkeypatch):
    """Make modelfuzz find one GPU."""

    def normal(self, seed, size):
        return torch.randn(size, generator=torch.Generator().manual_seed(seed), device=CUDA)

    monkeypatch.setattr("fuzzer.targets.torch.adapter.find_gpu", lambda: CUDA)
    monkeypatch.setattr(TorchDevice, "_own_normal", normal)
    properties = SimpleNamespace(total_memory=80 << 30, name="Fake")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda _: torch.zeros(1, dtype=torch.uint8))
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda *_: None)
    with _Placing():
        yield properties
