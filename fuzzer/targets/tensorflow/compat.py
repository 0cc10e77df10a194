"""Every call of a private or experimental TensorFlow API. Check these when TensorFlow changes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.eager import context, execute
from tensorflow.python.eager.wrap_function import VariableHolder, WrappedFunction
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops.control_flow_util_v2 import get_func_graph


def parse_saved_model(content: bytes) -> Any:
    return SavedModel.FromString(content)


def parse_variable(content: bytes) -> Any:
    return VariableDef.FromString(content)


def frozen(function: Any) -> Any:
    """Turn a concrete function's variables into constants, and inline its nested calls."""
    return convert_variables_to_constants_v2(function, lower_control_flow=False)


def function_of(graph: Any, inputs: list[Any], outputs: list[Any]) -> Any:
    """Make a function from a traced graph, with the specs `inputs` and any tensors as outputs.

    For MobileNet this takes 0.01 s, and tracing again 0.5 s.
    """
    graph.structured_outputs, graph.outputs = list(outputs), list(outputs)
    return WrappedFunction(graph, VariableHolder(), signature=inputs)


def run_operation(operation: Any, inputs: list[Any]) -> list[Any]:
    """Run one operation of a graph eagerly, on other inputs."""
    names = (each.name for each in operation.op_def.attr)
    attributes = tuple(part for name in names for part in (name, operation.get_attr(name)))
    return execute.execute(
        operation.type, len(operation.outputs), inputs, attributes, context.context()
    )


def bodies_of(operation: Any) -> list[Any]:
    """Give the test and the body of a loop, or the two branches of a conditional."""
    names = {"While": ("cond", "body"), "If": ("then_branch", "else_branch")}
    return [
        get_func_graph(
            operation, [t.shape for t in _arguments(operation)], operation.get_attr(name).name
        )
        for name in names.get(operation.type.removeprefix("Stateless"), ())
    ]


def _arguments(operation: Any) -> Any:
    return operation.inputs[1:] if operation.type.endswith("If") else operation.inputs


def copied(operation: Any, inputs: list[Any]) -> Any:
    """Add a copy of a function's operation to the graph that is being traced."""
    graph, attributes = tf.compat.v1.get_default_graph(), operation.node_def.attr
    for function in operation.graph._functions.values():
        graph._add_function_recursive(function)
    dtypes = [each.dtype for each in operation.outputs]
    return graph._create_op_internal(operation.type, inputs, dtypes, attrs=attributes)


def unoptimised_call_options() -> Any:
    """Make the `call_options` that turn the graph optimiser off.

    It hides NaN: it fuses Dense with ReLU, and rewrites log(softmax). The public switch is global,
    and would slow the caller's other models.
    """
    config = context.context().config
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return context.FunctionCallOptions(config_proto=config)


@contextmanager
def call_options(options: Any) -> Iterator[None]:
    eager = context.context()
    previous, eager.function_call_options = eager.function_call_options, options
    try:
        yield
    finally:
        eager.function_call_options = previous


def tensor_view(values: np.ndarray) -> Any:
    """Wrap an aligned array as a tensor, without copying it."""
    return tf.experimental.dlpack.from_dlpack(values.__dlpack__())


def allocate_on_demand(gpus: list[Any]) -> None:
    with suppress(RuntimeError):  # TensorFlow has started, and the caller's choice stands.
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)


def gpu_name(gpu: Any) -> str:
    return tf.config.experimental.get_device_details(gpu).get("device_name", "unknown")


def allows_tf32() -> bool:
    return tf.config.experimental.tensor_float_32_execution_enabled()
