"""A SavedModel's serving signature, which loads whoever wrote it and runs no stored Python."""

import re
from pathlib import Path

import tensorflow as tf

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs import InputSpec
from fuzzer.targets import Options, Scope, Target
from fuzzer.targets.batching import batch_specs
from fuzzer.targets.signatures import chosen_signature, signature_facts
from fuzzer.targets.tensorflow import compat
from fuzzer.targets.tensorflow.adapter import TensorFlowTarget
from fuzzer.targets.tensorflow.saved_model_safety import require_harmless
from mutators.device import Batch

_PREFIX = "saved"


def open_saved_model(path: Path, options: Options) -> Target:
    return TensorFlowTarget(lambda: _Signature(path, options), options)


class _Signature:
    def __init__(self, path: Path, options: Options) -> None:
        self.environment = {"runtime": "SavedModel"}
        with as_input_error(f"{path} is not a readable SavedModel", "Export or copy it again."):
            require_harmless(path, options)
            self._loaded = tf.saved_model.load(str(path))
            signatures = self._loaded.signatures
            if not signatures:
                raise InputError(f"{path} has no signature to call. Export it with one.")
            chosen = chosen_signature(path, list(signatures), options.signature)
            self.environment |= signature_facts(list(signatures), chosen, options.signature)
            function = signatures[chosen]
            bodies = (each.node_def for each in function.graph.as_graph_def().library.function)
            if any(node.op.startswith("Assign") for nodes in bodies for node in nodes):
                raise InputError(
                    f"{path} changes its own variables, so one input would affect the next. "
                    "Fuzz the Keras file that it was exported from, whose state can be reset."
                )
            # Freezing inlines the nested calls, whose operations would otherwise be hidden.
            frozen = compat.frozen(function)
        self._function, self._graph = function, frozen.graph.as_graph_def()
        declared = dict(sorted(function.structured_input_signature[1].items()))
        for name, spec in declared.items():
            if spec.shape.rank is None or not (spec.dtype.is_numeric or spec.dtype.is_bool):
                raise InputError(
                    f"{path}: the input {name!r} is not an array of numbers with a declared shape. "
                    "Call the model from a function, and name that as FILE.py:NAME."
                )
        self.inputs = batch_specs(
            [InputSpec(n, s.dtype.name, tuple(s.shape)) for n, s in declared.items()]
        )
        names = [tensor.name for tensor in frozen.inputs]
        self._feeds = dict(zip(declared, names, strict=False))
        weights = {id(variable.handle) for variable in function.graph.variables}
        tables = (
            t for t in function.captured_inputs if t.dtype == tf.resource and id(t) not in weights
        )
        self._tables = dict(zip(names[len(declared) :], tables, strict=True))
        self._fetches = dict(
            zip(sorted(function.structured_outputs), (t.name for t in frozen.outputs), strict=True)
        )

    def build(self, row: Batch) -> None: ...

    def __call__(self, inputs: Batch, scope: Scope) -> Batch:
        if tf.executing_eagerly():
            return self._function(**inputs)
        feeds = {tensor: inputs[name] for name, tensor in self._feeds.items()}
        feeds |= {tensor: tf.convert_to_tensor(table) for tensor, table in self._tables.items()}
        outputs = tf.graph_util.import_graph_def(
            self._graph, feeds, list(self._fetches.values()), _PREFIX
        )
        return dict(zip(self._fetches, outputs, strict=True))

    def layer_of(self, scopes: str) -> str:
        """Name the layer that an operation is in.

        `saved/StatefulPartitionedCall/model/dense/MatMul` is in the layer `dense`.
        """
        parts = [
            p
            for p in scopes.split("/")[1:-1]
            if not re.fullmatch(r"Func|\w*PartitionedCall[_\d]*", p)
        ]
        return "/".join(parts[1:] or parts)
