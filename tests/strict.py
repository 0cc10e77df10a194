"""PyTorch's CPU device, made as strict as a GPU about what mixes with the host's arrays."""

import numpy as np
import torch
from torch.utils import _pytree as pytree

from mutators.device import TorchDevice

_WAITS = {"__bool__", "item", "tolist", "__int__", "__float__", "__index__", "nonzero", "cpu"}


class Elsewhere(torch.Tensor):
    waits = 0
    """How often Python has waited for a value."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name, given = getattr(func, "__name__", ""), pytree.tree_leaves([args, kwargs])
        assert name not in ("numpy", "__array__"), "NumPy cannot read a GPU's memory"
        if name != "__getitem__":  # An index may come from the host.
            on_host = [each for each in given if type(each) in (np.ndarray, torch.Tensor)]
            assert not any(each.ndim for each in on_host), f"{name} mixes host and device"
        cls.waits += name in _WAITS
        result = super().__torch_function__(func, types, args, kwargs)
        return result.as_subclass(torch.Tensor) if name == "cpu" else result


class StrictDevice(TorchDevice):
    def put(self, array):
        return super().put(array).as_subclass(Elsewhere)

    def _own_normal(self, seed, size):
        return super()._own_normal(seed, size).as_subclass(Elsewhere)
