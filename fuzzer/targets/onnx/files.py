"""Prepare an ONNX file for running in batches."""

import copy
import gzip
import os
from collections.abc import Collection, Iterator
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import onnx
import onnx.external_data_helper
import onnx.inliner
import onnx.version_converter

from fuzzer.errors import InputError
from fuzzer.targets.model_files import own_file

_OLDEST_OPSET = 7  # That ONNX Runtime has kernels for.


def load_model(path: Path) -> Any:
    """Read the graph. External weights stay on disk, where the runtime reads them."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        return normalised(onnx.load_model_from_string(file.read()))


def normalised(model: Any) -> Any:
    """Give the model with its nodes in order, in an opset that runs, and with no functions."""
    _sort_nodes(model.graph)
    if any(not each.domain and each.version < _OLDEST_OPSET for each in model.opset_import):
        model = _upgraded(model)
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def captured(node: Any) -> Iterator[str]:
    """The outer tensors that the body of an If, Loop or Scan reads."""
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(output for inner in body.node for output in inner.output)
        read = (name for inner in body.node for name in (*inner.input, *captured(inner)))
        yield from (name for name in read if name not in own)


def _sort_nodes(graph: Any) -> None:
    """Sort the nodes topologically.

    ONNX Runtime takes nodes in any order, and its own float16 converter relies on that.
    """
    makers = {name: n for n, node in enumerate(graph.node) for name in node.output if name}
    needs = {
        n: [makers[name] for name in (*node.input, *captured(node)) if name in makers]
        for n, node in enumerate(graph.node)
    }
    if any(maker > n for n, earlier in needs.items() for maker in earlier):
        nodes = [copy.deepcopy(graph.node[n]) for n in TopologicalSorter(needs).static_order()]
        del graph.node[:]
        graph.node.extend(nodes)


def _upgraded(model: Any) -> Any:
    """Convert the model to a newer opset.

    The converter needs fixed shapes, so open lengths are 1 while it works.
    """
    declared = copy.deepcopy([*model.graph.input, *model.graph.output])
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for length in value.type.tensor_type.shape.dim:
            length.dim_value = max(length.dim_value, 1)
    model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    originals = {value.name: value for value in declared}
    for value in (*model.graph.input, *model.graph.output):
        value.CopyFrom(originals.get(value.name, value))
    del model.graph.value_info[:]
    return model


def external_files(model: Any, path: Path) -> list[str]:
    names = sorted({entry.value for entry in _locations(model)})
    if absent := next((name for name in names if not (path.parent / name).is_file()), None):
        raise InputError(
            f"{path} keeps its weights in {absent}, which is missing. Put it beside the model."
        )
    return names


def locate_weights(model: Any, path: Path) -> Path:
    """Make the model name its weights' real files, and return the folder that they are relative to.

    The libraries follow no link, and in a model cache every file is one.
    """
    files = {name: own_file(path, name) for name in external_files(model, path)}
    folder = Path(os.path.commonpath([each.parent for each in files.values()] or [path.parent]))
    for entry in _locations(model):
        entry.value = files[entry.value].relative_to(folder).as_posix()
    return folder


def load_weights(model: Any, path: Path) -> None:
    """Bring the external weights into the model."""
    folder = str(locate_weights(model, path))
    for tensor in external_tensors(model):
        onnx.external_data_helper.load_external_data_for_tensor(tensor, folder)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _locations(model: Any) -> Iterator[Any]:
    entries = (entry for tensor in external_tensors(model) for entry in tensor.external_data)
    return (entry for entry in entries if entry.key == "location")


def external_tensors(model: Any) -> Iterator[Any]:
    """The tensors with external data, in a model whose functions `load_model` has inlined."""
    return filter(onnx.external_data_helper.uses_external_data, _tensors(model.graph))


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    sparse = list(graph.sparse_initializer)
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT):
            continue
        yield from (attribute.t, *attribute.tensors)
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
        for body in (attribute.g, *attribute.graphs):
            yield from _tensors(body)
    for each in sparse:
        yield from (each.values, each.indices)


def lift_batch(model: Any, typed: Any, inputs: Collection[str]) -> None:
    """Let a model built for one row take many. What it computes for one row stays the same."""
    graph = model.graph
    for value in graph.input:
        if value.name in inputs:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    del graph.value_info[:]

    shapes = {v.name: v.type.tensor_type.shape.dim for v in (*typed.input, *typed.value_info)}
    constants = {tensor.name: tensor for tensor in graph.initializer if not tensor.external_data}
    constants |= {
        node.output[0]: node.attribute[0].t
        for node in graph.node
        if node.op_type == "Constant" and node.attribute[0].HasField("t")
    }
    for node in graph.node:
        if node.op_type != "Reshape" or node.input[1] not in constants:
            continue
        wanted, before = (
            onnx.numpy_helper.to_array(constants[node.input[1]]).copy(),
            shapes.get(node.input[0]),
        )
        if wanted[:1].tolist() == [1] and before and before[0].dim_value == 1 and wanted.all():
            wanted[0] = 0  # Whatever length the operand has there.
            node.input[1] = f"{node.output[0]}/batched shape"
            del node.attribute[:]  # Its only attribute would make that 0 a length.
            graph.initializer.append(onnx.numpy_helper.from_array(wanted, node.input[1]))
            model.ir_version = max(model.ir_version, 4)  # Before it, weights must be inputs too.
