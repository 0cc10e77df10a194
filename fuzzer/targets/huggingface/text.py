"""Text, as a model's own tokenizer reads it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzer.inputs import TEXT, Entry, InputSpec
from fuzzer.targets.huggingface.folder import Folder
from fuzzer.targets.huggingface.processor import Processor
from mutators.device import Batch

IDS, MASK = "input_ids", "attention_mask"
_LEAST_DENSITY = 0.25  # Tokens per character, as in English.
_DESCRIBED_LENGTHS = 16, 128
_NO_LIMIT = 1 << 20
_COUNT_FROM_PADDING = ("roberta", "camembert", "mpnet", "longformer")


class TextProcessor(Processor):
    """Pads a batch on the right, to its longest text, and cuts a text only where the model must."""

    spec = InputSpec(TEXT, "uint32", (None,), entry=Entry(TEXT, "text"))
    reserved = 0
    """The positions that are kept for what the model writes."""
    positions: int
    """How many tokens have outputs of their own: about twice those of the longest seed."""
    given: np.ndarray
    """The tokens that were last padded, with -1 for the padding."""

    def __init__(
        self, tokenizer: Any, folder: Folder, declared: Sequence[InputSpec], name: str
    ) -> None:
        super().__init__(declared, name)
        self.tokenizer, embedder = tokenizer, folder.embedder.read("sentence_bert_config.json")
        self._lowers = embedder.get("do_lower_case", False)
        self._fixed = next((s.shape[0] for s in declared if len(s.shape) == 1), None)
        self.limit: int = min(
            self._fixed or _NO_LIMIT,
            embedder.get("max_seq_length") or tokenizer.model_max_length,
            _positions(folder.config),
        )
        """The most tokens that the model is given."""
        marks = tokenizer.pad_token_id, tokenizer.eos_token_id, 0
        self.pad: int = next(each for each in marks if each is not None)

    def tokens(self, rows: np.ndarray) -> list[list[int]]:
        texts = [each.lower() if self._lowers else each for each in self.space.present(rows)]
        found = self.tokenizer(texts, truncation=True, max_length=self.limit - self.reserved)[IDS]
        # A language model starts from its marker when it is given nothing.
        start = self.pad if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id
        return [each or [start] for each in found]

    def encode(self, rows: np.ndarray, is_watched: bool = False) -> Batch:
        tokens = self.tokens(rows)
        # Without any padding, transformers builds no mask, and so runs other operations.
        return self.padded(tokens, max(map(len, tokens)) + (is_watched and not self._declared))

    def widest(self, row: np.ndarray) -> Batch:
        tokens, (least, most) = self.tokens(row), _DESCRIBED_LENGTHS
        density = max(_LEAST_DENSITY, len(tokens[0]) / max(int(np.count_nonzero(row)), least))
        characters = getattr(self.space, "usual_length", 0) or self.space.size
        self.positions = min(max(math.ceil(density * characters), least), self.limit)
        return self.padded(tokens, max(min(self.positions, most), len(tokens[0]) + 1))

    def padded(self, tokens: Sequence[Sequence[int]], length: int) -> Batch:
        """Give the network's inputs for these tokens."""
        length = self._fixed or min(length, self.limit)
        mask = np.arange(length) < np.array(list(map(len, tokens)))[:, None]
        ids = np.full(mask.shape, self.pad, np.int64)
        ids[mask] = np.concatenate(tokens)
        self.given = np.where(mask, ids, -1)
        arrays: Batch = {IDS: ids, MASK: mask.astype(np.int64)}
        if self._declared:
            arrays["position_ids"] = np.broadcast_to(np.arange(length), ids.shape).copy()
            arrays |= dict.fromkeys(("token_type_ids", "segment_ids", "input_type_ids"), 0 * ids)
            arrays |= {"input_word_ids": ids, "input_mask": mask, **self._empty_caches(len(ids))}
        return self._as_declared(arrays)

    def _empty_caches(self, rows: int) -> Batch:
        """An exported decoder also takes the cache of earlier tokens, and there are none."""
        caches = (spec for spec in self._declared if spec.name.startswith("past_key_values"))
        return {s.name: np.zeros((rows, *(length or 0 for length in s.shape))) for s in caches}


def _positions(config: dict[str, Any]) -> int:
    count = config.get("max_position_embeddings") or config.get("n_positions") or _NO_LIMIT
    is_offset = any(kind in config.get("model_type", "") for kind in _COUNT_FROM_PADDING)
    return count - 2 * is_offset if count > 0 else _NO_LIMIT
