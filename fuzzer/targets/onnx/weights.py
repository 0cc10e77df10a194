"""An ONNX model's weights, which stay on disk if there are many, and are mapped once."""

import copy
import mmap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from fuzzer.processes.scratch import Scratch
from fuzzer.targets.onnx.files import (
    external_files,
    external_tensors,
    load_model,
    locate_weights,
    normalised,
)
from fuzzer.targets.onnx.skeleton import Skeleton

NUMPY_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(code)) for code in "efd?bhiqBHIQ"}
LARGE_FILE = 1 << 24
"""From this many bytes on, a file's own weights are not read into its graph."""


@dataclass
class Weights:
    """The values of a graph's initializers and constants."""

    model: Any
    folder: Path
    """Where the model's external data is."""
    companions: Sequence[str] = ()
    """The user's files of external data."""
    scratch: Scratch | None = None
    _mappings: dict[str, mmap.mmap] = field(default_factory=dict)
    _spans: dict[str, tuple[float, float]] = field(default_factory=dict, init=False)

    @cached_property
    def named(self) -> dict[str, Any]:
        """Each initializer and each Constant's value, by the name that nodes read."""
        graph = self.model.graph
        return {tensor.name: tensor for tensor in graph.initializer} | {
            node.output[0]: node.attribute[0].t
            for node in graph.node
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t")
        }

    @property
    def are_on_disk(self) -> bool:
        return bool(self.companions or self.scratch)

    def array(self, tensor: Any) -> np.ndarray:
        """Give a tensor's values. If they are on disk, it is a read-only view and no copy."""
        if not uses_external_data(tensor):
            return onnx.numpy_helper.to_array(tensor)
        if not self.can_map(tensor):  # Of a copy, which the library loads the data into.
            return onnx.numpy_helper.to_array(copy.deepcopy(tensor), str(self.folder))
        place = ExternalDataInfo(tensor)
        if place.location not in self._mappings:
            with (self.folder / place.location).open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mappings[place.location] = mapping
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        mapping, count = self._mappings[place.location], prod(tensor.dims)
        return np.frombuffer(mapping, dtype, count, place.offset or 0).reshape(tensor.dims)

    def span(self, name: str) -> tuple[float, float] | None:
        """Give the least and greatest value of a weight on disk, and leave it there."""
        if name not in self._spans and name in self.named and self.can_map(self.named[name]):
            values = self.array(self.named[name])
            self._spans[name] = float(values.min()), float(values.max())
            self.release()
        return self._spans.get(name)

    @staticmethod
    def can_map(tensor: Any) -> bool:
        return uses_external_data(tensor) and tensor.data_type in NUMPY_TYPES and all(tensor.dims)

    def release(self) -> None:
        """Give the mapped pages back to the system. A view reads them again when it is used."""
        for mapping in self._mappings.values():
            with suppress(AttributeError):  # Windows has no such call.
                mapping.madvise(mmap.MADV_DONTNEED)


def load_apart(path: Path) -> Weights:
    """Read a model's graph, and keep its weights out of it if they are many.

    Those inside a large file are copied to a temporary one. There they are aligned, and a campaign
    keeps them when the model is exported again over the file that it started from.
    """
    if path.stat().st_size >= LARGE_FILE and path.suffix.lower() != ".gz":
        skeleton = Skeleton(path)
        # A session reads external data from one folder.
        if 0 < len(skeleton.weights) == len(list(external_tensors(skeleton.model))):
            scratch, model = Scratch(), normalised(skeleton.model)
            skeleton.write_weights(scratch.path)
            return Weights(model, scratch.path, scratch=scratch)
    model = load_model(path)
    companions = external_files(model, path)
    return Weights(model, locate_weights(model, path), companions)
