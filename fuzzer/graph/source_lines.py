"""Find the line of the user's code that an operation comes from."""

import linecache
import re
import sysconfig
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePath, PureWindowsPath
from typing import NamedTuple

Frame = tuple[str, int]
"""A file and the number of a line."""

_OWN, _LIBRARY, _RUNTIME = range(3)
_RUNTIMES = {"torch", "jax", "jaxlib", "flax", "keras", "tf_keras", "tensorflow", "numpy"}
_PACKAGE = Path(__file__).parents[1]
_OURS = tuple(f"{_PACKAGE.with_name(name)}/" for name in ("fuzzer", "corpus", "mutators"))
_RUNNER = str(_PACKAGE / "targets" / "runner.py")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_PYTHON_FRAME = re.compile(r'File "([^"\n]+)", line (\d+).*(?:\n +(?!File ")(\S.*))?')
_TORCHSCRIPT_FRAME = re.compile(r"^(.+\.py)\((\d+)\): .*()$", re.MULTILINE)
_LONGEST_TEXT = 200


class SourceLine(NamedTuple):
    place: str
    """As `model.py:42`. It leaves out the folder, as campaigns are shared."""
    text: str


def source_details(source: SourceLine | None) -> dict[str, str]:
    """Give what a finding says of its line."""
    said = {"source": source.place, "source_text": source.text} if source else {}
    return {key: text for key, text in said.items() if text}


def calling_line(stack: Iterable[Frame]) -> SourceLine | None:
    """Choose from the frames of a call into the model, which are given from the innermost.

    The user's own code comes before a library of models, and a runtime's is never chosen.
    """
    inside = takewhile(lambda frame: frame[0] != _RUNNER, stack)
    if not (frame := min(inside, key=lambda frame: _owner(frame[0]), default=None)):
        return None
    return _line(*frame, "" if is_runtime(frame[0]) else linecache.getline(*frame))


def recorded_line(trace: str) -> SourceLine | None:
    """Choose from a stack trace that a graph kept. The files that it names are not read."""
    trace = trace.rpartition(_OURS[0])[2]  # What called us is no part of the model.
    frames = _PYTHON_FRAME.findall(trace)[::-1] or _TORCHSCRIPT_FRAME.findall(trace)
    if not frames:
        return None
    file, line, text = min(frames, key=lambda frame: _owner(frame[0]))
    return _line(file, int(line), text)


def is_runtime(file: str) -> bool:
    return _owner(file) == _RUNTIME


def _line(file: str, line: int, text: str) -> SourceLine | None:
    if is_runtime(file):
        return None
    name = _installed(file) or PurePath(PureWindowsPath(file).name)
    return SourceLine(f"{name.as_posix()}:{line}", text.strip()[:_LONGEST_TEXT])


@cache
def _owner(file: str) -> int:
    if file.startswith(("<frozen", "<eval_with_key", "<string", *_OURS)):
        return _RUNTIME
    if installed := _installed(file):
        return _RUNTIME if installed.parts[0] in _RUNTIMES else _LIBRARY
    return _RUNTIME if file.startswith(sysconfig.get_path("stdlib")) else _OWN


def _installed(file: str) -> PurePath | None:
    """Give a file's path within the folder of installed packages, if it is there."""
    *before, inside = _INSTALLED.split(file)
    return PureWindowsPath(inside) if before and inside else None
