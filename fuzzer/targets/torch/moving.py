"""Copy a PyTorch model to another device or precision. The caller's own is never changed."""

import copy
from collections.abc import Iterable
from typing import Any

import torch

from fuzzer.targets.torch import compat


def module_on(module: Any, device: Any, dtype: Any = None) -> Any:
    """Give `module` itself if it is as wanted, or else a copy.

    Unlike `Module.to`, this also moves tensors that are plain attributes. Each weight is converted
    as it is copied, so that no second set is ever held where the first one is.
    """
    weights, attributes = [*module.parameters(), *module.buffers()], _attributes(module)
    if not dtype and all(each.device == device for each in weights or attributes):
        return module
    copies = _moved(attributes, device) | _moved(weights, device, dtype)
    return copy.deepcopy(module, copies).to(device)  # Which lets a recurrent layer pack itself.


def program_on(program: Any, device: Any) -> Any:
    """Give an exported program whose weights, constants and operations are all on `device`."""
    from torch.export.passes import move_to_device_pass

    held = _tensors([program.state_dict, program.constants])
    computed = _tensors([node.meta.get("val") for node in program.graph.nodes])
    if all(each.device == device for each in (*held, *computed)):
        return program
    # The pass changes the program that it is given, but puts new tensors in place of the old.
    return move_to_device_pass(copy.deepcopy(program, {id(each): each for each in held}), device)


def is_quantized(model: Any) -> bool:
    """Whether a module or a program has int8 kernels, which PyTorch has only for the CPU."""
    if isinstance(model, torch.nn.Module):
        return any(".quantized." in type(layer).__module__ for layer in model.modules())
    return any(str(node.target).startswith("quantized") for node in model.graph.nodes)


def _attributes(module: Any) -> list[Any]:
    weights = set(map(id, [*module.parameters(), *module.buffers()]))
    held = _tensors([list(vars(layer).values()) for layer in module.modules()])
    return [each for each in held if id(each) not in weights]


def _tensors(nested: Any) -> list[Any]:
    return list(filter(torch.is_tensor, compat.leaves(nested)))


def _moved(tensors: Iterable[Any], device: Any, dtype: Any = None) -> dict[int, Any]:
    """Give each tensor's copy under the original's id, as `deepcopy` looks them up."""

    def moved(tensor: Any) -> Any:
        values = tensor.detach().to(
            device, dtype if tensor.is_floating_point() else None, copy=True
        )
        is_weight = isinstance(tensor, torch.nn.Parameter)
        return torch.nn.Parameter(values, tensor.requires_grad) if is_weight else values

    return {id(tensor): moved(tensor) for tensor in tensors}
