"""Whether loading or calling a SavedModel can touch files, read before any of it runs.

Every SavedModel holds operations that write and read checkpoints, for its saver. They are told from
any others by what can call them, since a function can have any name.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fuzzer.targets import Options
from fuzzer.targets.tensorflow import compat
from fuzzer.targets.tensorflow.adapter import refuse_side_effects

_WRITING, _READING = ("SaveV2", "MergeV2Checkpoints"), ("RestoreV2",)
_JUDGED_HERE = "|".join((*_WRITING, *_READING))
_ALLOWED = f"^({_JUDGED_HERE}|ShardedFilename)$|^InitializeTableFromTextFile"
_NODE, _FUNCTION = "node", "function"
Part = tuple[str, str]


def require_harmless(path: Path, options: Options) -> None:
    for meta in compat.parse_saved_model((path / "saved_model.pb").read_bytes()).meta_graphs:
        graph = meta.graph_def
        bodies = [graph.node, *(function.node_def for function in graph.library.function)]
        refuse_side_effects(bodies, options, _ALLOWED)
        needs, entries = _needs(graph), list(_entry_points(meta))
        # Loading also restores the variables, which may read a checkpoint but not write one.
        restoring = [_node(meta.saver_def.restore_op_name), *_variables(meta)]
        for roots, operations in ((entries, _READING), ([*entries, *restoring], _WRITING)):
            for kind, name in _reached(roots, needs):
                if kind == _FUNCTION and name in operations:
                    options.require_trust("The model", f"has a {name} operation")


def _needs(graph: Any) -> dict[Part, set[Part]]:
    """What running each node or function can run. An operation counts as a function."""
    needs = defaultdict[Part, set[Part]](set)
    for node in graph.node:
        needs[_node(node.name)].update(map(_node, node.input), _called(node))
    for function in graph.library.function:
        needs[_FUNCTION, function.signature.name].update(*map(_called, function.node_def))
    return needs


def _called(node: Any) -> Iterator[Part]:
    yield _FUNCTION, node.op
    yield from _functions_in(node.attr)


def _functions_in(attributes: Any) -> Iterator[Part]:
    for value in attributes.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield _FUNCTION, function.name
            yield from _functions_in(function.attr)


def _entry_points(meta: Any) -> Iterator[Part]:
    """Signatures, initialisers, the functions of saved objects, and custom gradients."""
    for signature in meta.signature_def.values():
        yield from _tensors(signature.outputs.values())
    for collection in meta.collection_def.values():
        yield from map(_node, collection.node_list.value)
    library = meta.graph_def.library
    gradients = (each.gradient_func for each in (*library.gradient, *library.registered_gradients))
    names = [*meta.object_graph_def.concrete_functions, *gradients]
    for each in meta.object_graph_def.nodes:
        names += [
            *each.function.concrete_functions,
            each.bare_concrete_function.concrete_function_name,
            each.captured_tensor.concrete_function,
        ]
    yield from ((_FUNCTION, name) for name in names)


def _tensors(infos: Iterable[Any]) -> Iterator[Part]:
    for info in infos:
        sparse = (name for _, name in info.coo_sparse.ListFields())
        yield from map(_node, (info.name, *sparse))
        yield from _tensors(info.composite_tensor.components)


def _variables(meta: Any) -> Iterator[Part]:
    for key, collection in meta.collection_def.items():
        if key.endswith(("variables", "global_step")):
            for each in map(compat.parse_variable, collection.bytes_list.value):
                yield from map(
                    _node, (each.variable_name, each.initializer_name, each.snapshot_name)
                )


def _node(tensor: str) -> Part:
    return _NODE, tensor.lstrip("^").partition(":")[0]


def _reached(roots: Iterable[Part], needs: dict[Part, set[Part]]) -> list[Part]:
    found = list(seen := set(roots))
    for part in found:
        found += (new := needs[part] - seen)
        seen |= new
    return found
