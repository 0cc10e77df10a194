"""Put a language model in the loop that continues its prompts."""

from fuzzer.errors import InputError
from fuzzer.options.objective import DEFAULT_LENGTH, ObjectiveOptions
from fuzzer.targets import TakesObjects, Target
from fuzzer.targets.huggingface.target import Processed
from fuzzer.targets.huggingface.text import TextProcessor
from fuzzer.targets.language.window import WindowContinuation


def continuing(target: Target, name: str, asked: ObjectiveOptions) -> Target:
    """Wrap a model that gives the next token. A function continues prompts by itself."""
    length, words = asked.length or DEFAULT_LENGTH, asked.blocked_words
    if not isinstance(target, Processed):
        if isinstance(target, TakesObjects):
            return target
        return WindowContinuation(target, name, length, asked.vocabulary, words)
    is_prompted = isinstance(target.processor, TextProcessor)
    if not (is_prompted and target.network and target.network.model.can_generate()):
        raise InputError(
            f"{name} is no transformers model that writes text from a prompt. For an exported one, "
            "put its loop in a function, and name that as FILE.py:NAME."
        )
    if asked.vocabulary:
        raise InputError(f"{name} has a tokenizer of its own. Remove --vocabulary.")
    from fuzzer.targets.language.cached import CachedContinuation

    return CachedContinuation(target, length, words)
