"""A next-token model, as one that continues a prompt."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph
from fuzzer.inputs import Entry, InputSpec
from fuzzer.targets import Target, Traits
from fuzzer.targets.model import Model
from fuzzer.targets.opaque import Opaque
from mutators.device import Batch, flat
from mutators.domain import DerivedDomain, Domain, TokenDomain

TEXT, STATE = "text", "state"
_PADS = ("", "\0", " ")


class Continuation(Opaque):
    """Greedy decoding, with a window that slides once it is full.

    With a `vocabulary`, prompts and continuations are text. Without one, they are token ids.
    """

    traits = Traits(largest_batch=128)

    def __init__(self, inner: Target, name: str, length: int, vocabulary: Sequence[str]) -> None:
        self._inner, self._name, self._length = inner, name, length
        self.environment = inner.environment
        self.traits = replace(
            self.traits,
            companions=inner.traits.companions,
            has_precisions=inner.traits.has_precisions,
        )
        self._points = np.array([ord(each) if len(each) == 1 else 0 for each in vocabulary], int)
        self._pad = next((vocabulary.index(each) for each in _PADS if each in vocabulary), 0)
        self.inputs = inner.inputs
        if vocabulary:
            alphabet = "".join(map(chr, filter(None, self._points)))
            entry = Entry("prompt", "text", vocabulary=alphabet, min_length=1)
            self.inputs = [InputSpec("prompt", "uint32", (None,), entry=entry)]
        elif len(inner.inputs) == 1:
            self.inputs = [replace(inner.inputs[0], entry=Entry(inner.inputs[0].name, "tokens"))]

    @property
    def gives_text(self) -> bool:
        return bool(len(self._points))

    def use_domain(self, domain: Domain) -> None:
        self._domain = domain
        self._prompt = next(s for s in domain.inputs if not isinstance(s, DerivedDomain))
        if not self.gives_text:
            self._pad = self._prompt.pad if isinstance(self._prompt, TokenDomain) else 0
        if len(self._prompt.shape) != 1 or not (
            isinstance(self._prompt, TokenDomain) or self._prompt.whole
        ):
            raise InputError(
                "--objective text needs prompts: a .txt file with --vocabulary, rows of token ids, "
                "or a function from prompts to continuations, named as FILE.py:NAME."
            )

    def describe(self, row: Batch) -> Graph:
        declared = self._inner.inputs[0] if self._inner.inputs else None
        self._window = (declared and declared.shape[0]) or self._prompt.size + self._length
        self._input = declared if self.gives_text and declared else None
        self._pads_left = True
        first = self._fed(self._start(row)[0])
        self._model = model = Model(self._inner, first, self._name, Domain([]), on_host=True)
        floats = [t for t in model.graph.outputs.values() if model.info[t].is_float]
        if not floats:
            raise InputError(f"{self._name} gives no scores for the next token. Export them too.")
        self._scores = floats[0]
        self._per_position = len(model.info[self._scores].shape) > 2
        is_padded_left = isinstance(self._prompt, TokenDomain) and self._prompt.pad_left
        self._pads_left = not self._per_position or is_padded_left
        # The hidden state is what the last matrix product reads.
        products = [op for op in model.graph.active_ops if op.kind == "linear"]
        operands = products[-1].inputs if products else ()
        self._state = next((t for t in operands if t in model.graph.varying), self._scores)
        return super().describe(row)

    def predict(self, row: Batch) -> Batch:
        window, ends = self._start(row)
        rows, said = np.arange(len(window)), []

        def newest(values: np.ndarray) -> np.ndarray:
            if self._per_position and values.shape[1] == self._window:
                return flat(values[rows, ends - 1])
            return flat(values)

        for step in range(self._length):
            found = self._model.run(self._fed(window), (self._scores, self._state))
            if step == 0:
                state = newest(found[self._state])
            scores = newest(found[self._scores])
            said.append(scores.argmax(axis=1))
            # The best of some NaN is a token like any other, so the state has to show them.
            state = np.where(np.isnan(scores).any(axis=1, keepdims=True), np.nan, state)
            is_full = ends == self._window
            window = np.where(is_full[:, None], np.roll(window, -1, axis=1), window)
            ends += ~is_full
            window[rows, ends - 1] = said[-1]
        tokens = np.stack(said, axis=1)
        if self.gives_text:
            tokens = np.append(self._points, 0)[tokens.clip(max=len(self._points))]
        return {TEXT: tokens, STATE: state}

    def _start(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The window, with as much of each prompt's end as fits, and where that ends."""
        prompts = batch[self._prompt.name].astype(int)
        used = prompts != (0 if self.gives_text else self._pad)
        if self.gives_text:
            order = np.argsort(self._points, kind="stable")
            prompts = order[np.searchsorted(self._points[order], prompts).clip(max=len(order) - 1)]
        stops = prompts.shape[1] - used[:, ::-1].argmax(axis=1)
        lengths = (stops - used.argmax(axis=1)).clip(1, self._window)
        ends = np.full_like(lengths, self._window) if self._pads_left else lengths
        back = ends[:, None] - np.arange(self._window)
        taken = np.take_along_axis(prompts, (stops[:, None] - back).clip(0, used.shape[1] - 1), 1)
        return np.where((back > 0) & (back <= lengths[:, None]), taken, self._pad), ends.copy()

    def _fed(self, window: np.ndarray) -> Batch:
        if self.gives_text:
            spec = self._input or InputSpec("x", "int64", ())
            if len(spec.shape) == 2:
                return {
                    spec.name: np.eye(spec.shape[1] or len(self._points), dtype=spec.dtype)[window]
                }
            return {spec.name: window.astype(spec.dtype)}
        derived = (s for s in self._domain.inputs if isinstance(s, DerivedDomain))
        wide = (s if s.rule == "length" else replace(s, shape=(self._window,)) for s in derived)
        tokens = window.astype(self._prompt.dtype)
        return {self._prompt.name: tokens} | {space.name: space.derive(tokens) for space in wide}
