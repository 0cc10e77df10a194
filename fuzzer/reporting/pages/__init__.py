"""Results as self-contained HTML pages: no script, and nothing to fetch."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from fuzzer.reporting.pages.figures import duration, number, percent
from fuzzer.reporting.wording import counted, printable

_TEMPLATES = Path(__file__).with_name("templates")


def render(page: str, **facts: Any) -> str:
    return _environment().get_template(f"{page}.html").render(facts)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        lstrip_blocks=True,
    )
    environment.filters |= {each.__name__: each for each in (counted, duration, number, percent)}
    environment.filters["basename"] = os.path.basename
    environment.globals["style"] = Markup((_TEMPLATES / "style.css").read_text("utf-8"))
    return environment


def _visible(value: Any) -> Any:
    """Show the control characters in a user's text, so that they cannot reorder the page."""
    is_plain = isinstance(value, Markup) or not isinstance(value, str) or value.isprintable()
    return value if is_plain else printable(value)
