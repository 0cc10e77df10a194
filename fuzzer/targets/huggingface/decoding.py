"""The tokens that a model writes, each with its lead over the next best."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fuzzer.graph import Op
from fuzzer.targets import GENERATED, LEADS
from fuzzer.targets.huggingface.finish import Described, Finish
from fuzzer.targets.huggingface.processor import Processor
from fuzzer.targets.huggingface.text import IDS, TextProcessor
from mutators.device import Batch, row_count

NEW_TOKENS = "new_tokens"
"""An input that makes a network generate so many tokens, in place of its usual call."""
RIVALS, PROMPT = "rivals", "prompt"
"""What that call also gives: each step's next best token, and what came before the first."""


class _Decoding(Finish):
    def describe(self, outputs: Mapping[str, str], given: str) -> Described:
        self._scores = outputs.get("logits") or next(iter(outputs.values()))
        written = GENERATED, LEADS
        return [Op("decode", "decoding", (self._scores,), written)], {n: n for n in written}

    def _slopes(
        self, shape: tuple[int, ...], cotangent: np.ndarray, steps: np.ndarray, made: Batch
    ) -> Batch:
        """Give the cotangent on the scores, of which each lead was taken at one of `steps`."""
        slopes, (rows, places) = np.zeros(shape, np.float32), np.nonzero(made[GENERATED] >= 0)
        for tokens, sign in ((made[GENERATED], 1), (made[RIVALS], -1)):
            slopes[rows, steps[rows, places], tokens[rows, places]] += (
                sign * cotangent[rows, places]
            )
        return {self._scores: slopes}


class Greedy(_Decoding):
    """Generates with the model's own cached loop, which is not watched.

    What is watched, and gives gradients, is one pass over all that the loop wrote.
    """

    def __init__(self, processor: Processor, length: int | None, is_causal: bool) -> None:
        self._processor, self._length = processor, length
        self._prompts = processor if is_causal and isinstance(processor, TextProcessor) else None
        if self._prompts:
            self._prompts.reserved = length or processor.tokens_to_write

    def example(self, feed: Batch) -> Batch:
        written = np.zeros((row_count(feed), 2), np.int64)
        return feed if self._prompts else feed | {"decoder_input_ids": written}

    def prepared(self, network: Any, feed: Batch, rows: np.ndarray) -> Batch:
        length = self._length or self._processor.tokens_to_write
        self._made = made = network.predict(feed | {NEW_TOKENS: np.array([length])})
        written = made[GENERATED][:, :-1].clip(min=0)
        if not self._prompts:
            self._starts = np.full(len(rows), made[PROMPT].shape[1])
            return feed | {"decoder_input_ids": np.concatenate([made[PROMPT], written], axis=1)}
        given = self._prompts.given
        self._starts = (given >= 0).sum(axis=1)
        whole = [[*row[row >= 0], *new] for row, new in zip(given, written, strict=True)]
        return self._prompts.padded(whole, feed[IDS].shape[1] + length)

    def outputs(self, found: Batch, feed: Batch) -> Batch:
        return {name: self._made[name] for name in (GENERATED, LEADS)}

    def back(self, cotangents: Batch, found: Batch, feed: Batch) -> Batch:
        steps = self._starts[:, None] - 1 + np.arange(cotangents[LEADS].shape[1])
        shape = (
            *feed[IDS if self._prompts else "decoder_input_ids"].shape,
            int(self._made["classes"][0]),
        )
        return self._slopes(shape, cotangents[LEADS], steps, self._made)


class Ctc(_Decoding):
    """Collapses the best class of each frame. A blank ends the transcript.

    A token's lead is the least among its own frames and the blank ones before it.
    """

    def __init__(self, blank: int) -> None:
        self._blank = blank

    def describe(self, outputs: Mapping[str, str], given: str) -> Described:
        described = super().describe(outputs, given)
        self.reads = (self._scores,)
        return described

    def outputs(self, found: Batch, feed: Batch) -> Batch:
        return self._collapsed(found)[0]

    def back(self, cotangents: Batch, found: Batch, feed: Batch) -> Batch:
        made, frames, ranked = self._collapsed(found)
        best, rivals = (np.take_along_axis(ranked[..., n], frames, axis=1) for n in (-1, -2))
        made = {GENERATED: np.where(made[GENERATED] < 0, -1, best), RIVALS: rivals}
        return self._slopes(found[self._scores].shape, cotangents[LEADS], frames, made)

    @np.errstate(invalid="ignore")
    def _collapsed(self, found: Batch) -> tuple[Batch, np.ndarray, np.ndarray]:
        """Give the outputs, the frame of each lead, and each frame's two best classes."""
        scores = np.asarray(found[self._scores], np.float32)
        ranked = np.argpartition(scores, -2, axis=-1)[..., -2:]
        gaps = np.diff(np.take_along_axis(scores, ranked, axis=-1))[..., 0]
        gaps[np.isinf(gaps)] = np.nan
        tokens = np.full((len(scores), scores.shape[1] + 1), -1)
        frames = np.zeros_like(tokens)
        for row, best in enumerate(ranked[..., 1]):
            is_last = (best != self._blank) & (best != np.append(best[1:], -1))
            said = [*best[is_last], self._blank]
            starts = np.append(0, np.flatnonzero(is_last) + 1).clip(max=len(best) - 1)
            spans = zip(starts, [*np.flatnonzero(is_last) + 1, len(best)], strict=True)
            tokens[row, : len(said)] = said
            frames[row, : len(said)] = [a + gaps[row, a:b].argmin() for a, b in spans]
        leads = np.where(tokens < 0, 0, np.take_along_axis(gaps, frames, axis=1))
        return {GENERATED: tokens, LEADS: leads}, frames, ranked
