"""Any Python function of a batch."""

import platform
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

from fuzzer.graph import Graph
from fuzzer.inputs import parameter_names
from fuzzer.targets import GENERATION, Options, Traits
from fuzzer.targets.opaque import PythonCode
from fuzzer.targets.python.results import ResultReader
from fuzzer.targets.texts import LABEL_WIDTH
from mutators.device import Batch, row_count

LONGEST_OUTPUT = 4096
"""Of a language model's text, in characters. The rest is not read."""


class FunctionTarget(PythonCode):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        options.wants_gpu(False, "a function chooses its own device, so modelfuzz")
        self._function = function
        is_writer = options.reads_text or options.task == GENERATION
        self._reader = ResultReader(LONGEST_OUTPUT if is_writer else LABEL_WIDTH)
        # Nothing shows what a call costs in time or memory.
        self.traits = Traits(largest_batch=64, parameters=parameter_names(function))
        self.inputs = []
        self.environment = options.environment(
            False, runtime="python", python=platform.python_version()
        )

    def describe(self, row: Batch) -> Graph:
        self._reader = copy(self._reader)
        self._reader.settle(self._call(row))
        self.traits = replace(self.traits, texts=self._reader.texts, unread=self._reader.unread)
        return super().describe(row)

    def predict(self, row: Batch) -> Batch:
        return self._reader.read(self._call(row), row_count(row))

    def _call(self, batch: Batch) -> Any:
        given = self.domain.present(batch)
        return self._function(**given) if len(batch) > 1 else self._function(given)
