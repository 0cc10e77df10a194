"""Strings as rows of numbers, which can be batched and compared like any other output."""

import zlib
from typing import Any

import numpy as np

LABEL_WIDTH = 64
_FIRST_CHECKSUM = 0x110000  # No character has such a code.


def encode_texts(texts: Any, width: int = LABEL_WIDTH) -> np.ndarray:
    """The code points, on a new last axis. A text that does not fit ends in a checksum of it."""
    texts = np.asarray(texts, str)
    codes = texts.astype(f"U{width}").ravel().view(np.uint32).reshape(*texts.shape, width)
    for place in map(tuple, np.argwhere(np.strings.str_len(texts) > width)):
        checksum = zlib.crc32(texts[place].encode(errors="surrogatepass"))
        codes[(*place, -1)] = _FIRST_CHECKSUM + checksum % 2**31
    return codes


def decode_text(codes: np.ndarray) -> str:
    return "".join(chr(c) if c < _FIRST_CHECKSUM else "..." for c in map(int, codes) if c)
