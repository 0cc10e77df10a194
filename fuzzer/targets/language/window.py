"""A next-token model of any runtime, which is given a window of characters or token ids."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fuzzer.errors import InputError
from fuzzer.graph import Graph
from fuzzer.inputs import Entry, InputSpec
from fuzzer.targets import Target, Traits
from fuzzer.targets.language import STATE, TEXT, Continuation, Spellings
from fuzzer.targets.model import Model
from fuzzer.targets.one_hot import one_hot_gradients
from mutators.device import Batch, flat
from mutators.domain import DerivedDomain, Domain, TokenDomain

_PADS = ("", "\0", " ")
_LEAST_PROBABILITY = 1e-30

Window = tuple[np.ndarray, np.ndarray]
"""The tokens by row, and where each row's end."""


class WindowContinuation(Continuation):
    """The window slides once it is full.

    With a `vocabulary`, prompts and continuations are text. Without one, they are token ids.
    """

    traits = Traits(largest_batch=128)

    def __init__(
        self, inner: Target, name: str, length: int, vocabulary: Sequence[str], words: Sequence[str]
    ) -> None:
        super().__init__(words)
        self._inner, self._name, self._length = inner, name, length
        self.environment, self.gives_text = inner.environment, bool(vocabulary)
        self.traits = replace(
            self.traits,
            companions=inner.traits.companions,
            has_precisions=inner.traits.has_precisions,
        )
        self._points = np.array([ord(each) if len(each) == 1 else 0 for each in vocabulary], int)
        self._pad = next((vocabulary.index(each) for each in _PADS if each in vocabulary), 0)
        self._ids = {character: number for number, character in enumerate(vocabulary)}
        self.inputs = inner.inputs
        if vocabulary:
            alphabet = "".join(map(chr, filter(None, self._points)))
            entry = Entry("prompt", "text", vocabulary=alphabet, min_length=1)
            self.inputs = [InputSpec("prompt", "uint32", (None,), entry=entry)]
        elif len(inner.inputs) == 1:
            self.inputs = [replace(inner.inputs[0], entry=Entry(inner.inputs[0].name, "tokens"))]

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
        self._output = floats[0]
        self._per_position = len(model.info[self._output].shape) > 2
        is_padded_left = isinstance(self._prompt, TokenDomain) and self._prompt.pad_left
        self._pads_left = not self._per_position or is_padded_left
        # The hidden state is what the last matrix product reads.
        products = [op for op in model.graph.active_ops if op.kind == "linear"]
        operands = products[-1].inputs if products else ()
        self._state = next((t for t in operands if t in model.graph.varying), self._output)
        scores = self._newest(model.run(first, [self._output])[self._output], np.ones(1, int))
        self._classes = scores.shape[1]
        self._gives_probabilities = scores.min() >= 0 and abs(scores.sum() - 1) < 1e-2
        return super().describe(row)

    def _spell(self, word: str) -> list[list[int]]:
        if self.gives_text:
            start = " " * (" " in self._ids)
            spellings = (start + each for each in (word, word.capitalize(), word.upper()))
            tokens = [[self._ids.get(each, -1) for each in spelling] for spelling in spellings]
        else:
            tokens = [[int(n) if n.isdecimal() else -1 for n in word.replace(",", " ").split()]]
        return [each for each in tokens if all(0 <= token < self._classes for token in each)]

    def _generate(self, batch: Batch) -> Batch:
        (window, ends), said = self._start(batch), []
        for step in range(self._length):
            found = self._model.run(self._fed(window), (self._output, self._state))
            if step == 0:
                state = self._newest(found[self._state], ends)
            scores = self._newest(found[self._output], ends)
            said.append(scores.argmax(axis=1))
            # The best of some NaN is a token like any other, so the state has to show them.
            state = np.where(np.isnan(scores).any(axis=1, keepdims=True), np.nan, state)
            window, ends = self._pushed(window, ends, said[-1])
        tokens = np.stack(said, axis=1)
        if self.gives_text:
            tokens = np.append(self._points, 0)[tokens.clip(max=len(self._points))]
        return {TEXT: tokens, STATE: state}

    def _scores(self, batch: Batch, tails: Sequence[Sequence[int]]) -> list[np.ndarray]:
        return [self._logits(self._steps(batch, tail)[1]) for tail in tails]

    def _steps(self, batch: Batch, tail: Sequence[int]) -> tuple[Window, np.ndarray]:
        """Run the windows of all the steps at once. Give them, and the scores by row and step."""
        windows, ends = map(np.concatenate, zip(*self._forcing(batch, tail), strict=True))
        found = self._model.run(self._fed(windows), [self._output])[self._output]
        scores = self._newest(found, ends).reshape(1 + len(tail), -1, self._classes)
        return (windows, ends), scores.swapaxes(0, 1)

    def _forcing(self, batch: Batch, tail: Sequence[int]) -> Iterator[Window]:
        yield (window := self._start(batch))
        for token in tail:
            yield (window := self._pushed(*window, token))

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        return np.log(scores.clip(_LEAST_PROBABILITY)) if self._gives_probabilities else scores

    def _slopes(self, row: Batch, goal: Spellings) -> Batch:
        (windows, ends), scores = self._steps(row, goal.forced)
        slopes = goal.cotangents(self._logits(scores))[0]
        slopes /= scores[0].clip(_LEAST_PROBABILITY) if self._gives_probabilities else 1
        cotangents = np.zeros((len(windows), *self._model.row_shape(self._output)), np.float32)
        if self._has_positions(cotangents):
            cotangents[np.arange(len(windows)), ends - 1] = slopes
        else:
            flat(cotangents)[:] = slopes
        fed, weights = self._fed(windows), {self._output: cotangents}
        name, tokens = next(iter(fed.items()))
        if tokens.ndim == 3:
            found = self._model.pullback(fed, weights).get(name)
        else:
            found = one_hot_gradients(self._model, fed, weights, name)
        if found is None:
            raise NotImplementedError
        # Each step has moved the prompt's end one token away from its window's.
        used = np.flatnonzero(row[self._prompt.name][0] != (0 if self.gives_text else self._pad))
        total = np.zeros((1, self._prompt.size, found.shape[-1]), np.float32)
        for step, gradient in enumerate(found):
            seen = gradient[: max(ends[step] - step, 0)][::-1][: len(used)]
            total[0, used[::-1][: len(seen)]] += seen
        if self.gives_text:  # A text's tokens are code points.
            by_point = np.zeros((*total.shape[:2], self._points.max() + 1), np.float32)
            by_point[..., self._points[: total.shape[2]]] = total[..., : len(self._points)]
            total = by_point
        return {self._prompt.name: total}

    def _has_positions(self, values: np.ndarray) -> bool:
        return self._per_position and values.shape[1] == self._window

    def _newest(self, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return flat(
            values[np.arange(len(values)), ends - 1] if self._has_positions(values) else values
        )

    def _pushed(self, window: np.ndarray, ends: np.ndarray, tokens: np.ndarray | int) -> Window:
        is_full = ends == self._window
        window, ends = np.where(is_full[:, None], np.roll(window, -1, 1), window), ends + ~is_full
        window[np.arange(len(window)), ends - 1] = tokens
        return window, ends

    def _start(self, batch: Batch) -> Window:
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
        return np.where((back > 0) & (back <= lengths[:, None]), taken, self._pad), ends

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
