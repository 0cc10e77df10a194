"""The sessions of one ONNX model: the one that a user would open, and those that show more."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import Any

import onnx
import onnxruntime

from fuzzer.processes.machine import return_free_memory
from fuzzer.targets.onnx.weights import Weights

_MOST_COPYING, _MOST_SHARING = 2, 3
"""How many tapped sessions of a large model stay open. Even one that shares keeps an arena."""


class Use(Enum):
    SEARCH = auto()
    """Every step runs it, so speed comes first."""
    AID = auto()
    LOOK = auto()
    """At the whole graph, for all of which an arena would keep room."""


class Sessions:
    """A session gives only its graph's outputs, so each set of taps needs one.

    A session is fastest with a packed copy of the weights, which it cannot share. If they are on
    disk, a rare run as written reads the one mapping of `Weights` instead. Then at most two of the
    plain session, the search's session and the mapping are in memory.
    """

    def __init__(self, weights: Weights, providers: Sequence[str], threads: int) -> None:
        self._weights, self._providers, self._threads = weights, providers, threads
        self._sharing: dict[tuple[frozenset[str], bool], Any] = {}
        self._copying: dict[tuple[frozenset[str], bool], Any] = {}
        self._plain: Any = None
        self._can_share = weights.are_on_disk and len(providers) == 1

    def plain(self, model: bytes) -> Any:
        """Give the session that a user would open, which is opened on the `model` if need be."""
        if not self._plain:
            self._weights.release()
            self._plain = self.open(model, as_written=False)
        return self._plain

    def close_plain(self) -> None:
        if self._plain:
            self._plain = None
            return_free_memory()

    def make_room_for_mapping(self) -> None:
        """Call it before the weights are read from their mapping."""
        if self._can_share and any(as_written for _, as_written in self._copying):
            self.close_plain()

    def kept(
        self, taps: frozenset[str], as_written: bool, model: Callable[[], Any], use: Use
    ) -> Any:
        """Give a session with these taps, which is opened on the `model` if there is none."""
        if shares := self._shares(as_written, use):
            self.make_room_for_mapping()
        kept, most = (self._sharing, _MOST_SHARING) if shares else (self._copying, _MOST_COPYING)
        session = kept.pop((taps, as_written), None)
        if self._weights.are_on_disk and len(kept) >= most:
            del kept[next(iter(kept))]  # The one used least recently.
        kept[taps, as_written] = session or self._tapped(model(), taps, as_written, use)
        return kept[taps, as_written]

    def for_one_run(self, taps: frozenset[str], as_written: bool, model: Callable[[], Any]) -> Any:
        """Give a session that leaves no memory behind."""
        self.make_room_for_mapping()
        return self._tapped(model(), taps, as_written, Use.LOOK)

    def _shares(self, as_written: bool, use: Use) -> bool:
        return as_written and self._can_share and use != Use.SEARCH

    def _tapped(self, model: Any, taps: Iterable[str], as_written: bool, use: Use) -> Any:
        options = onnxruntime.SessionOptions()
        if as_written:  # In the file's order, so that a summary is taken as soon as it can be.
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if self._shares(as_written, use):
            options.add_session_config_entry("session.disable_prepacking", "1")
            for name, values in self._shared.items():
                options.add_initializer(name, values)
        outputs, count = model.graph.output, len(model.graph.output)
        outputs.extend(onnx.ValueInfoProto(name=name) for name in sorted(taps))
        options.enable_cpu_mem_arena = use != Use.LOOK
        serialised = model.SerializeToString()
        del outputs[count:]
        return self.open(serialised, as_written, options)

    def open(self, model: bytes, as_written: bool, options: Any = None) -> Any:
        options = options or onnxruntime.SessionOptions()
        if as_written:  # The optimiser hides NaN, but makes convolutional networks much faster.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = self._threads
        options.log_severity_level = 4
        # On the CPU it gains nothing, and takes another block for each size of batch.
        options.enable_mem_pattern = len(self._providers) > 1
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._weights.folder)
        )
        return onnxruntime.InferenceSession(model, options, self._providers, enable_fallback=False)

    @cached_property
    def _shared(self) -> dict[str, Any]:
        weights = self._weights
        return {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(weights.array(tensor))
            for name, tensor in weights.named.items()
            if weights.can_map(tensor)
        }
