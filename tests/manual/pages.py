"""The commands and the code in the manual's pages."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/*.md")]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)


@dataclass
class Command:
    line: str
    shown: list[str] = field(default_factory=list)
    """The output that the page gives for it."""

    @property
    def words(self):
        return shlex.split(self.line, comments=True)


@dataclass
class Code:
    text: str

    @property
    def file(self):
        """Where the reader saves it, if its first line says so."""
        named = re.match(r"# (\w+\.py)\n", self.text)
        return named and Path(named[1])


def steps(page):
    """In the order of the page. Commands in YAML and in tables count too."""
    parts = FENCED.split(page.read_text("utf-8"))
    for prose, language, block in zip(
        parts[::3], [*parts[1::3], ""], [*parts[2::3], ""], strict=True
    ):
        yield from map(Command, re.findall(r"^\|.*\| `(fuzz [^`]+)` \|$", prose, re.M))
        block = re.sub(r"\\\n\s*", "", block)
        if language == "python":
            yield Code(block)
        elif language == "sh":
            yield from (Command(line) for line in block.splitlines() if Command(line).words)
        elif language == "yaml":
            yield from map(Command, re.findall(r"^[\s-]*(?:run: )?(fuzz .*)", block, re.M))
        elif language == "console":
            for session in re.split(r"^\$ ", block, flags=re.M)[1:]:
                line, *shown = session.splitlines()
                yield Command(line, shown)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
