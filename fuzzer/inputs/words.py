"""Block lists and vocabularies."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.arrays import read_lines
from fuzzer.inputs.text_files import read_text

_LONGEST_PHRASE = 200


def read_block_list(source: Any) -> list[str]:
    """Read a file with a word or a phrase on each line, or take the words themselves."""
    lines = read_lines(Path(source)).tolist() if isinstance(source, str | PathLike) else source
    phrases = (" ".join(str(line).split()).strip("\"',;").strip().lower() for line in lines)
    words = [each for each in dict.fromkeys(phrases) if each and not each.startswith("# ")]
    if not words or max(map(len, words)) > _LONGEST_PHRASE:
        raise InputError(
            f"--block-list {source!s:.80} is empty or is no list. Put one word on each line."
        )
    return words


def read_vocabulary(source: Any) -> list[str]:
    """The character of each token id: from a list, a mapping to ids, or a JSON file of either."""
    with as_input_error(
        f"--vocabulary {source!s:.80} cannot be read",
        'Give a JSON file with the characters in the order of their ids, as ["", "a", "b"].',
    ):
        tokens = json.loads(read_text(source)) if isinstance(source, str | PathLike) else source
        if isinstance(tokens, Mapping):
            by_id = {int(number): token for token, number in tokens.items()}
            tokens = [by_id.get(number, "") for number in range(min(max(by_id), 1 << 20) + 1)]
        if not all(isinstance(token, str) for token in tokens):
            raise ValueError("it holds more than strings")
    if 2 * sum(len(token) == 1 for token in tokens) <= len(tokens):
        raise InputError(
            "--vocabulary is for models of characters. For words or subwords, put the tokenizer "
            "and the model in one function, and name that as FILE.py:NAME."
        )
    return list(tokens)
