"""NumPy, IDX and text files."""

import gzip
from pathlib import Path

import numpy as np

from fuzzer.errors import InputError, as_input_error
from fuzzer.inputs.text_files import read_text

MAX_SEED_BYTES = 8 << 30
MAX_TEXT_LENGTH = 100_000
_IDX_DTYPES = {8: ">u1", 9: ">i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_numpy(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:
        # NumPy's own message would advise loading pickles, which runs the file's code.
        cause = "it is cut short, holds Python objects, or is not in NumPy's format"
        detail = error.strerror if isinstance(error, OSError) and error.strerror else cause
        raise InputError(
            f"{path} cannot be read: {detail}. "
            "Save it again, as arrays of numbers, with numpy.save or numpy.savez."
        ) from error


def is_idx(path: Path) -> bool:
    return "idx" in path.name.lower() or "ubyte" in path.name.lower()


def read_idx(path: Path) -> np.ndarray:
    """Read MNIST's format, gzipped or not."""
    with as_input_error(f"{path} is cut short or is not an IDX file", "Copy it again."):
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read()
        if content[:2] != b"\0\0" or content[2] not in _IDX_DTYPES:
            raise ValueError("its header is wrong")
        shape = np.frombuffer(content, ">u4", content[3], offset=4)
        return np.frombuffer(content, _IDX_DTYPES[content[2]], offset=4 + shape.nbytes).reshape(
            shape
        )


def read_lines(path: Path) -> np.ndarray:
    """The lines that are not blank."""
    with as_input_error(f"{path} cannot be read as text", "Check the path."):
        lines = [line for line in read_text(path).split("\n") if line.strip()]
    if max(map(len, lines), default=0) > MAX_TEXT_LENGTH:
        raise InputError(f"{path} has a line of over {MAX_TEXT_LENGTH:,} characters. Split it.")
    return np.array(lines, np.dtypes.StringDType())


def code_points(texts: np.ndarray, max_length: int | None, origin: str) -> np.ndarray:
    """Each text as a padded row, with room to grow unless `max_length` says how much."""
    longest = int(np.strings.str_len(texts).max(initial=0))
    width = max_length or max(2 * longest, 32)
    if longest > width:
        raise InputError(
            f"{origin} has a text of {longest} characters. Raise max_length in the spec."
        )
    require_room(4 * width * texts.size, origin)
    return texts.astype(f"U{width}").ravel().view(np.uint32).reshape(-1, width)


def require_room(size: int, origin: str) -> None:
    if size > MAX_SEED_BYTES:
        raise InputError(
            f"{origin} would take {size / 2**30:,.1f} GiB as the model's inputs, and the limit is "
            f"{MAX_SEED_BYTES >> 30} GiB. Use a sample of the seeds."
        )
