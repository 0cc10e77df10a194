"""The text of a VNN-LIB file as nested lists."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fuzzer.errors import InputError, as_input_error

NUMBER = re.compile(r"[-+]?+(?:\d{1,400}+\.?+\d{0,400}+|\.\d{1,400}+)(?:[eE][-+]?\d{1,3}+)?+")
_LIMIT = rf"\(\s*+[<>]=\s++[A-Za-z][\w\[\],]*+\s++{NUMBER.pattern}\s*+\)\s*+"
_RUN = "{1,4096}"
_TOKEN = re.compile(
    rf"(?P<limits>(?:{_LIMIT}){_RUN})|(?P<asserted>(?:\(assert\s*+{_LIMIT}\)\s*+){_RUN})"
    r"|(?P<index>\[[^\[\]()]*+\])|[()\[]|[^\s()\[]+",
    re.ASCII,
)
_COMMENT = re.compile(r";[^\r\n]*")
_DEEPEST = 100


class Limits(NamedTuple):
    """A run of comparisons such as `(<= X_0 1)`, all of which are true.

    Nearly all of a large file is such runs, so each is one token and is split only as it is read.
    """

    match: re.Match[str]

    def columns(self) -> tuple[list[str], list[str], list[str]]:
        """Give the relations, the names and the numbers."""
        words = self.match[0].replace("(", " ").replace(")", " ").split()
        step = 4 if self.match.lastgroup == "asserted" else 3
        return words[step - 3 :: step], words[step - 2 :: step], words[step - 1 :: step]


class Node(list["Node | Limits | str"]):
    offset = 0


Item = Node | Limits | str


class Text:
    """A file, which may be gzipped, and the place in it that is being read."""

    def __init__(self, path: Path) -> None:
        remedy = "Check the path, and that it is VNN-LIB text."
        with as_input_error(f"{path} cannot be read", remedy):
            content = path.read_bytes()
            content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        text = content.decode("utf-8-sig", "replace")
        del content
        self._text, self.path, self.offset = _COMMENT.sub("", text), path, 0

    def commands(self) -> Iterator[Node]:
        stack: list[Node] = []
        for match in _TOKEN.finditer(self._text):
            self.offset = match.start()
            if match.lastgroup == "asserted" and not stack:
                yield self.node("assert", self.node("and", Limits(match)))
            elif match.lastgroup == "asserted":
                raise self.error("an assert is inside a command", "Close the bracket before it")
            elif match[0] == "(":
                stack.append(self.node())
                if len(stack) >= _DEEPEST:
                    raise self.error(f"brackets nest over {_DEEPEST} deep", "Flatten the formula")
            elif not stack:
                raise self.error(f"{match[0][:40]!r} is outside any command", "Start one with (")
            elif match[0] != ")":
                self._append(stack[-1], match)
            elif len(stack) > 1:
                stack[-2].append(stack.pop())
            else:
                yield stack.pop()
        if stack:
            self.offset = stack[0].offset
            raise self.error("a bracket is never closed", "Is the file cut short? Add the )")

    def node(self, *items: Item) -> Node:
        node = Node(items)
        node.offset = self.offset
        return node

    def parts(self, item: Item) -> Node:
        """Move to a list, which must not be empty."""
        if isinstance(item, Node):
            self.offset = item.offset
        if not isinstance(item, Node) or not item:
            raise self.error(f"{item or '()'!r} is not valid here", "Write (operator operands)")
        return item

    def error(self, problem: str, remedy: str) -> InputError:
        line = len(self._text[: self.offset + 1].splitlines())
        return InputError(f"{self.path}, line {line}: {problem}. {remedy}.")

    def _append(self, parent: Node, match: re.Match[str]) -> None:
        if match.lastgroup == "index" and parent and isinstance(last := parent[-1], str):
            if "[" in last:
                raise self.error(f"{last[:40]} has a second index", "Write X[0,1]")
            parent[-1] = last + re.sub(r"\s*,\s*|\s+", ",", match[0][1:-1].strip()).join("[]")
        elif match.lastgroup != "limits":
            parent.append(match[0])
        elif parent[:1] == ["and"]:
            parent.append(Limits(match))
        else:
            parent += [self.node(*each) for each in zip(*Limits(match).columns(), strict=True)]
