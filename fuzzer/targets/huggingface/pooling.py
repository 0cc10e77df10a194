"""One vector for each input, pooled as the model's sentence-transformers files say."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.graph import Op
from fuzzer.targets import EMBEDDING
from fuzzer.targets.huggingface.finish import Described, Finish
from fuzzer.targets.huggingface.folder import Folder
from fuzzer.targets.huggingface.processor import Processor
from fuzzer.targets.huggingface.text import TextProcessor
from mutators.device import Batch

Back = Callable[[np.ndarray], np.ndarray]
Step = Callable[[np.ndarray], tuple[np.ndarray, Back]]
"""Gives its result, and the function that carries a cotangent back through it."""

POOLED = "sentence_embedding", "pooler_output"
_MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""In the order in which several are joined, each with its name in older files."""


class Pooling(Finish):
    def __init__(self, folder: Folder, processor: Processor, default: str) -> None:
        self._processor, self._modes, self._steps = processor, [default], list[Step]()
        for module in folder.read("modules.json"):
            kind, path = module["type"].rpartition(".")[2], module["path"]
            settings = folder.read(f"{path}/config.json") if path else {}
            if kind == "Pooling":
                self._modes = _modes(settings) or self._modes
            elif kind == "Dense":
                self._steps.append(_dense(folder, path, settings))
            elif kind == "Normalize":
                self._steps.append(_normalized)
            elif kind != "Transformer":
                raise _unknown(folder, kind)

    def describe(self, outputs: Mapping[str, str], given: str) -> Described:
        # A text encoder's own pooler was trained for another task.
        is_text = isinstance(self._processor, TextProcessor)
        pooled = POOLED[:1] if is_text else POOLED
        name = next(n for n in (*pooled, "last_hidden_state", *outputs) if n in outputs)
        if name in pooled:
            return (), {EMBEDDING: outputs[name]}
        self.reads = (outputs[name],)
        return [Op("pool", "pooling", self.reads, (EMBEDDING,))], {EMBEDDING: EMBEDDING}

    def outputs(self, found: Batch, feed: Batch) -> Batch:
        return {EMBEDDING: self._pooled(found)[0]}

    def back(self, cotangents: Batch, found: Batch, feed: Batch) -> Batch:
        cotangent = cotangents[EMBEDDING]
        for back in reversed(self._pooled(found)[1]):
            cotangent = back(cotangent)
        return {self.reads[0]: cotangent.astype(np.float32)}

    @np.errstate(all="ignore")
    def _pooled(self, found: Batch) -> tuple[np.ndarray, list[Back]]:
        states = np.asarray(found[self.reads[0]], np.float32)
        if states.ndim != 3:  # The file has pooled them itself.
            return states, []
        used = np.ones(states.shape[:2], bool)
        if isinstance(self._processor, TextProcessor):
            used = self._processor.given >= 0
        weights = [_weights(mode, used[..., None], states) for mode in self._modes]
        values = np.concatenate([(each * states).sum(axis=1) for each in weights], axis=1)

        def spread(cotangent: np.ndarray) -> np.ndarray:
            parts = np.split(cotangent[:, None], len(weights), axis=2)
            return np.sum(list(map(np.multiply, weights, parts)), axis=0)

        backs: list[Back] = [spread]
        for step in self._steps:
            values, back = step(values)
            backs.append(back)
        return values, backs


def _modes(settings: Mapping[str, Any]) -> list[str]:
    named = settings.get("pooling_mode") or ()
    named = [named] if isinstance(named, str) else list(named)
    return named or [mode for mode, old in _MODES.items() if settings.get(f"pooling_mode_{old}")]


def _weights(mode: str, used: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Give each position's share in the pooled vector."""
    places, counts = np.arange(used.shape[1])[:, None], used.sum(axis=1, keepdims=True)
    if mode == "max":
        weights = places == np.where(used, states, -np.inf).argmax(axis=1, keepdims=True)
    elif mode in ("cls", "lasttoken"):
        weights = places == (counts - 1) * (mode == "lasttoken")
    elif mode == "weightedmean":
        weights = used * (places + 1) / (counts * (counts + 1) / 2)
    else:
        weights = used / (counts if mode == "mean" else np.sqrt(counts))
    return weights.astype(np.float32)


def _normalized(values: np.ndarray) -> tuple[np.ndarray, Back]:
    length = np.linalg.norm(values, axis=1, keepdims=True).clip(min=1e-12)
    unit = values / length
    return unit, lambda slope: (slope - unit * (slope * unit).sum(axis=1, keepdims=True)) / length


def _dense(folder: Folder, path: str, settings: Mapping[str, Any]) -> Step:
    from safetensors.numpy import load_file

    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        raise _unknown(folder, activation)
    with as_input_error(f"{path} of {folder.name} cannot be read", "Save it as safetensors."):
        arrays = load_file(folder.path / path / "model.safetensors")
        weight, bias = arrays["linear.weight"], arrays.get("linear.bias", 0)

    def step(values: np.ndarray) -> tuple[np.ndarray, Back]:
        values = values @ weight.T + bias
        if activation == "Identity":
            return values, lambda slope: slope @ weight
        values = np.tanh(values)
        return values, lambda slope: (slope * (1 - values**2)) @ weight

    return step


def _unknown(folder: Folder, kind: str) -> InputError:
    return InputError(
        f"{folder.name} has a {kind} module, which cannot be run here. Call its `encode` from a "
        "function, and name that as FILE.py:NAME."
    )
