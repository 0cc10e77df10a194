"""Every use of PyTorch's private modules and members. Check these when PyTorch changes."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode


class OperatorMode(TorchDispatchMode):
    """The base of a mode that sees each ATen operator."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the compiler is imported, which takes seconds.


def decomposition(operator: Any) -> Callable[..., Any] | None:
    return decomposition_table.get(operator)


def is_higher_order(function: Any) -> bool:
    return isinstance(function, torch._ops.HigherOrderOperator)


def is_primitive(operator: Any) -> bool:
    return operator.namespace == "prims"


def writes(operator: Any) -> bool:
    return operator._schema.is_mutable


def leaves(tree: Any) -> list[Any]:
    return _pytree.tree_leaves(tree)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return _pytree.tree_map(function, tree)


def storage_id(tensor: Any) -> int:
    """Identify a tensor's storage. One that has none, such as a sparse one, stands for itself."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()._cdata if torch._C._has_storage(tensor) else id(tensor)


def share_storage(first: Any, second: Any) -> bool:
    return torch._C._is_alias_of(first, second)


def original_module(module: Any) -> Any:
    """Give the module inside one that `torch.compile` has wrapped, or else the module itself."""
    return getattr(module, "_orig_mod", module)


def is_compiled(module: Any) -> bool:
    is_wrapped = original_module(module) is not module
    return is_wrapped or bool(getattr(module, "_compiled_call_impl", None))


def uncompiled() -> Any:
    """Run compiled modules eagerly, without loading the compiler if nothing uses it."""
    is_in_use = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_in_use else nullcontext()


def remove_dtype_checks(graph: Any) -> None:
    """Delete the assertions by which an exported graph insists on float32."""
    check = torch.ops.aten._assert_tensor_metadata.default
    for node in graph.find_nodes(op="call_function", target=check):
        graph.erase_node(node)


def result_builder(program: Any) -> Callable[[Any], Any]:
    """Give the function that nests an exported program's flat results as its module did."""
    structure = program.call_spec.out_spec
    return lambda results: _pytree.tree_unflatten(results, structure)
