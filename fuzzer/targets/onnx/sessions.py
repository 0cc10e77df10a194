"""The sessions of one ONNX model: the one that a user would open, and those that show more."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import onnx
import onnxruntime

from fuzzer.targets.onnx.weights import Weights

_MOST_COPYING, _MOST_SHARING = 2, 3
"""How many tapped sessions of a large model stay open. Even one that shares keeps an arena."""


class Sessions:
    """A session gives only its graph's outputs, so each set of taps needs one.

    An optimised session rewrites and packs the weights into a copy of its own. Those that run the
    graph as written all read the one mapping of `Weights`, if the weights are on disk.
    """

    def __init__(self, weights: Weights, providers: Sequence[str], threads: int) -> None:
        self._weights, self._providers, self._threads = weights, providers, threads
        self._sharing: dict[tuple[frozenset[str], bool], Any] = {}
        self._copying: dict[tuple[frozenset[str], bool], Any] = {}
        self._plain: Any = None
        self._can_share = weights.are_on_disk and len(providers) == 1

    def plain(self, model: bytes) -> Any:
        """Give the session that a user would open, which is opened on the `model` if need be."""
        self._plain = self._plain or self.open(model, as_written=False)
        return self._plain

    def close_plain(self) -> None:
        self._plain = None

    def kept(
        self, taps: frozenset[str], as_written: bool, model: Callable[[], Any], has_arena: bool
    ) -> Any:
        """Give a session with these taps, which is opened on the `model` if there is none."""
        shares = as_written and self._can_share
        kept, most = (self._sharing, _MOST_SHARING) if shares else (self._copying, _MOST_COPYING)
        session = kept.pop((taps, as_written), None)
        if self._weights.are_on_disk and len(kept) >= most:
            del kept[next(iter(kept))]  # The one used least recently.
        kept[taps, as_written] = session or self._tapped(model(), taps, as_written, has_arena)
        return kept[taps, as_written]

    def for_one_run(self, taps: frozenset[str], as_written: bool, model: Callable[[], Any]) -> Any:
        """Give a session that leaves no memory behind."""
        return self._tapped(model(), taps, as_written, has_arena=False)

    def _tapped(self, model: Any, taps: Iterable[str], as_written: bool, has_arena: bool) -> Any:
        options = onnxruntime.SessionOptions()
        if as_written:  # In the file's order, so that a summary is taken as soon as it can be.
            options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        if as_written and self._can_share:
            options.add_session_config_entry("session.disable_prepacking", "1")
            for name, values in self._shared.items():
                options.add_initializer(name, values)
        outputs, count = model.graph.output, len(model.graph.output)
        outputs.extend(onnx.ValueInfoProto(name=name) for name in sorted(taps))
        options.enable_cpu_mem_arena = has_arena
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
