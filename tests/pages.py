"""A report as a browser reads it."""

import base64
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from PIL import Image

HOSTILE = '<script>alert(1)</script>"><img src=//example.org onerror=x>'
_VOID = {"meta", "img", "br"}


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, attributes, []

    @property
    def text(self):
        return " ".join(self.raw_text.split())

    @property
    def raw_text(self):
        return "".join(c if isinstance(c, str) else c.raw_text for c in self.children)

    def all(self, name=None):
        """By tag, by `.class` or by `#id`."""
        found = []
        for child in (each for each in self.children if isinstance(each, Element)):
            classes = [f".{each}" for each in child.attributes.get("class", "").split()]
            if name in (None, child.tag, *classes, f"#{child.attributes.get('id')}"):
                found.append(child)
            found += child.all(name)
        return found

    def texts(self, name):
        return [each.text for each in self.all(name)]

    def rows(self):
        return [[c.text for c in row.children if isinstance(c, Element)] for row in self.all("tr")]

    def picture(self, title):
        """The first of that title, as RGBA."""
        image = next(each for each in self.all("img") if each.attributes["alt"] == title)
        data = base64.b64decode(image.attributes["src"].partition(",")[2])
        return np.array(Image.open(io.BytesIO(data)).convert("RGBA")).astype(int)


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(element := Element(tag, dict(attributes)))
        self.open += [element] * (tag not in _VOID)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def read(path):
    """Every page is also well nested, runs nothing, fetches nothing, and has no dead link."""
    reader = _Reader()
    reader.feed(Path(path).read_text("utf-8"))
    (page,) = reader.open
    ids = {f"#{each.attributes.get('id')}" for each in page.all()}
    for element in page.all():
        assert element.tag not in ("script", "link", "iframe")
        assert not any(name.startswith("on") for name in element.attributes)
        assert element.attributes.get("src", "data:image/").startswith("data:image/")
        assert element.attributes.get("href", "#None") in ids
        assert "nan" not in element.attributes.get("style", "") + element.attributes.get("d", "")
    return page.all("body")[0]
