import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]


RUNNABLE = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("python", "relations"))


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", RUNNABLE, re.S))
def test_the_python_examples_run(code):
    assert "assert" in code
    exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
