"""A transformers model that continues a prompt, or answers it."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from fuzzer.graph import Graph
from fuzzer.targets import GENERATED, LEADS
from fuzzer.targets.huggingface.decoding import NEW_TOKENS
from fuzzer.targets.huggingface.target import Processed
from fuzzer.targets.huggingface.text import IDS, MASK, TextProcessor
from fuzzer.targets.language import STATE, TEXT, Continuation, Spellings
from fuzzer.targets.texts import encode_texts
from fuzzer.targets.torch.models import ModuleTarget
from mutators.device import Batch
from mutators.domain import Domain

_CHARACTERS_PER_TOKEN, _STATE_WIDTH = 16, 256
_WORTH_A_PASS = 24  # The tokens that a shared prefix must save.
_SAME_SCORES = 0.05
_SLOT = "\ue000"

Tokens = Sequence[int]


class CachedContinuation(Continuation):
    """Prompts that start alike, as a search makes them, share the keys and values of their start.

    A model that has a chat template gets the prompt as a user's message.
    """

    gives_text = True

    def __init__(self, target: Processed, length: int, words: Sequence[str]) -> None:
        super().__init__(words)
        self._inner, self._length = cast(ModuleTarget, target.inner), length
        self._processor = cast(TextProcessor, target.processor)
        self.tokenizer, self.inputs = target.tokenizer, target.inputs
        self.environment = target.environment
        self.traits = replace(target.traits, task=None, largest_batch=32)
        model = target.network.model
        self._answers = model.config.is_encoder_decoder
        self._takes = inspect.signature(model.forward).parameters
        self._cache_keyword = "cache" if "cache" in self._takes else "past_key_values"
        self._shares_prefixes = False
        self._before: list[int] = []
        self._after: list[int] = []
        if self.tokenizer.chat_template:
            chat = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": _SLOT}], tokenize=False, add_generation_prompt=True
            )
            self._before, self._after = map(self._plain, chat.split(_SLOT))
        self._processor.reserved = len(self._before + self._after) + length * (not self._answers)

    def use_domain(self, domain: Domain) -> None:
        self._processor.use_space(domain.inputs[0])

    def describe(self, row: Batch) -> Graph:
        self._shares_prefixes = not self._answers and self._can_share_prefixes()
        return super().describe(row)

    def _can_share_prefixes(self) -> bool:
        """Try it, as not every kind of cache can be repeated, or have padding after it."""
        start = self._plain("One day, a") * 4
        sequences = [start + start[:count] for count in (1, 2, 4)]
        with self._inner.serving() as network:
            plain = self._last_scores(network.model, sequences, 1)
            try:
                shared = self._last_scores(network.model, sequences, 1, len(start))
            except Exception:
                return False
        return bool(abs(shared - plain).max() <= _SAME_SCORES * plain.std())

    def _plain(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)[IDS]

    def _spell(self, word: str) -> list[list[int]]:
        if self._answers or self._after:  # The word would start a reply.
            return [self._plain(each) for each in (word.capitalize(), word)]
        # Alone, a tokenizer may spell the space before a word in another way.
        return [self._plain(f"a {each}")[len(self._plain("a")) :] for each in (word, word.title())]

    def _prompts(self, batch: Batch) -> list[list[int]]:
        (rows,), processor = batch.values(), self._processor
        if not self._after:
            return processor.tokens(rows)
        texts, room = processor.space.present(rows), processor.limit - processor.reserved
        return [self._before + self._plain(text)[:room] + self._after for text in texts]

    def _generate(self, batch: Batch) -> Batch:
        prompts, first = self._prompts(batch), list[Any]()

        def note(model: Any, given: Any, found: Any) -> None:
            first.extend([] if first else [found.logits[:, -1].clone()])

        with self._inner.serving() as network, network.model.register_forward_hook(note):
            made = network(**self._padded(network.model, prompts), **{NEW_TOKENS: self._length})
        # So few logits are a projection of the hidden state. They also have to show a later NaN.
        state = _fetched(first[0][:, :: max(first[0].shape[1] // _STATE_WIDTH, 1)])
        state = state + 0 * made[LEADS].float().sum(dim=1, keepdim=True).cpu().numpy()
        said = ([token for token in row if token >= 0] for row in made[GENERATED].tolist())
        texts = list(map(self._decoded, prompts, said))
        return {TEXT: encode_texts(texts, _CHARACTERS_PER_TOKEN * self._length), STATE: state}

    def _decoded(self, prompt: list[int], said: list[int]) -> str:
        """Give the text, with the space that joins it to a prompt which it continues."""
        if self._answers or self._after:
            return "\n" + self.tokenizer.decode(said, skip_special_tokens=True)
        start, whole = (
            self.tokenizer.decode(each, skip_special_tokens=True)
            for each in (prompt, prompt + said)
        )
        return whole[_shared_length([start, whole]) :]

    def _scores(self, batch: Batch, tails: Sequence[Tokens]) -> list[np.ndarray]:
        prompts = self._prompts(batch)
        with self._inner.serving() as network:
            model = network.model
            if len(tails) == 1 or not self._shares_prefixes:
                return [self._forced(model, prompts, [tail] * len(prompts)) for tail in tails]
            by_prompt = np.stack([self._forced(model, [p] * len(tails), tails) for p in prompts])
        return [by_prompt[:, n, -1 - len(tail) :] for n, tail in enumerate(tails)]

    def _forced(self, model: Any, prompts: list[list[int]], tails: Sequence[Tokens]) -> np.ndarray:
        """Give the logits of the last steps, as many as the longest tail needs."""
        steps = 1 + max(map(len, tails))
        sequences = [[*prompt, *tail] for prompt, tail in zip(prompts, tails, strict=True)]
        if self._answers:
            return _fetched(self._logits(model, self._padded(model, prompts), steps, tails[0]))
        shared = min(_shared_length(sequences), min(map(len, prompts)) - 1)
        is_worth = self._shares_prefixes and shared * (len(prompts) - 1) >= _WORTH_A_PASS
        return self._last_scores(model, sequences, steps, shared * is_worth)

    def _last_scores(
        self, model: Any, sequences: list[list[int]], steps: int, shared: int = 0
    ) -> np.ndarray:
        feed = self._padded(model, [each[shared:] for each in sequences])
        if shared:
            prefix = self._padded(model, [sequences[0][:shared]])
            cache = model.base_model(**prefix, use_cache=True).past_key_values
            cache.batch_repeat_interleave(len(sequences))
            mask = torch.cat([prefix[MASK].expand(len(sequences), -1), feed[MASK]], dim=1)
            feed |= {MASK: mask, self._cache_keyword: cache}
        return _fetched(self._logits(model, feed, steps))

    def _padded(self, model: Any, sequences: Sequence[Tokens]) -> dict[str, Any]:
        """Pad on the side on which the model does not go on."""
        lengths = np.array(list(map(len, sequences)))[:, None]
        mask = (np.arange(lengths.max()) < lengths)[:, :: 1 if self._answers else -1]
        ids = np.full(mask.shape, self._processor.pad)
        ids[mask] = np.concatenate(sequences)
        arrays = {IDS: ids, MASK: mask.astype(np.int64)}
        return {name: torch.tensor(each, device=model.device) for name, each in arrays.items()}

    def _logits(self, model: Any, feed: dict[str, Any], steps: int, answer: Tokens = ()) -> Any:
        mask, given = feed[MASK], feed[IDS if IDS in feed else "inputs_embeds"]
        if self._answers:
            start = model.generation_config.decoder_start_token_id
            written = mask.new_tensor([[start, *answer]]).expand(len(mask), -1)
            return model(**feed, decoder_input_ids=written, use_cache=False).logits
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -given.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": steps}
        known = {name: value for name, value in optional.items() if name in self._takes}
        return model(**feed, **known, use_cache=self._cache_keyword in feed).logits[:, -steps:]

    def _slopes(self, row: Batch, goal: Spellings) -> Batch:
        ((name, rows),), (prompt,) = row.items(), self._prompts(row)
        with self._inner.serving() as network, torch.enable_grad():
            model = network.model
            feed = self._padded(model, [prompt if self._answers else prompt + goal.forced])
            embedding = model.get_input_embeddings()
            vectors = feed["inputs_embeds"] = embedding(feed.pop(IDS)).detach().requires_grad_()
            logits = self._logits(model, feed, 1 + len(goal.forced), goal.forced)
            cotangents = logits.new_tensor(goal.cotangents(_fetched(logits)))
            (gradient,) = torch.autograd.grad(logits, vectors, cotangents)
            first = len(self._before)
            if self._after:  # The rows are to be those of the prompt, as it is tokenized alone.
                marked = self.tokenizer(*self._processor.space.present(rows))
                first -= min(first, [*marked.sequence_ids(), 0].index(0))
            own = gradient[:, first : len(prompt) - len(self._after)]
            return {name: _fetched(own @ embedding.weight.detach().T)}


def _shared_length(sequences: Sequence[Sequence[Any]]) -> int:
    columns = enumerate(zip(*sequences, strict=False))
    return next((n for n, column in columns if len(set(column)) > 1), min(map(len, sequences)))


def _fetched(values: Any) -> np.ndarray:
    return values.detach().float().cpu().numpy()
