"""An .xml or .xta file as templates and labels, before any name is resolved."""

from dataclasses import dataclass, field
from io import BytesIO, TextIOWrapper
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from fuzzer.errors import InputError, as_input_error
from fuzzer.verification.timed.language.syntax import Label, Syntax, without_comments

_LARGEST_FILE = 64 << 20
_EDGE_LABELS = {
    "select": "selects",
    "guard": "expressions",
    "synchronisation": "sync",
    "assignment": "expressions",
}


@dataclass
class Place:
    name: str
    invariant: Label
    flags: set[str]
    """Of `committed`, `urgent` and `branchpoint`."""


@dataclass
class Arrow:
    source: str
    target: str
    select: Label
    guard: Label
    sync: Label
    update: Label


@dataclass
class Template:
    name: str
    parameters: Label
    declarations: Label
    places: dict[str, Place]
    initial: str
    arrows: list[Arrow]


@dataclass
class Document:
    name: str
    declarations: list[Label]
    """The global declarations, then the system definition."""
    templates: dict[str, Template]
    queries: list[str] = field(default_factory=list)


def read_document(path: Path) -> Document:
    if path.suffix.lower() == ".q":
        raise InputError(f"{path} holds queries. Give the model first, then --queries {path}.")
    content = _read(path)
    text = _text(content)
    if path.suffix.lower() == ".xml" or text.lstrip().startswith("<"):
        return _xml_document(str(path), content.lstrip())
    whole = Label(str(path), "declarations", text)
    templates = [_xta_template(str(path), part) for part in whole.parts if part.data == "template"]
    return Document(str(path), [whole], _by_name(str(path), templates))


def read_queries(path: Path) -> list[str]:
    """Read a file's queries.

    A .q file has one query a line, which a backslash continues. An .xml model stores its own.
    """
    if path.suffix.lower() == ".xml":
        return read_document(path).queries
    text = without_comments(_text(_read(path)))
    return [line.strip() for line in text.replace("\\\n", " ").splitlines() if line.strip()]


def _read(path: Path) -> bytes:
    with as_input_error(f"Cannot read {path}", "Check the path.", OSError), path.open("rb") as file:
        content = file.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{path} is over {_LARGEST_FILE >> 20} MB. Give an UPPAAL model or query.")
    if content.startswith((b"\xff\xfe", b"\xfe\xff")) and path.suffix.lower() != ".xml":
        raise InputError(f"{path} is saved as UTF-16. Save it as UTF-8.")
    return content


def _text(content: bytes) -> str:
    """Decode a file. Only comments may hold more than ASCII, so their encoding does not matter."""
    return TextIOWrapper(BytesIO(content), "utf-8-sig", "replace").read()


def _by_name(file: str, templates: list[Template]) -> dict[str, Template]:
    named: dict[str, Template] = {}
    for template in templates:
        if named.setdefault(template.name, template) is not template:
            raise InputError(f"{file} has two templates named {template.name}. Rename one.")
    return named


def _xml_document(file: str, content: bytes) -> Document:
    with as_input_error(f"{file} is not valid XML", "Save it again from UPPAAL."):
        try:
            root = fromstring(content)
        except DefusedXmlException:
            raise InputError(
                f"{file} defines XML entities, which are not expanded. Write their text in place."
            ) from None
    if root.tag != "nta":
        raise InputError(f"{file} starts with <{root.tag}>, not <nta>. Give an UPPAAL model.")
    sections = {
        "declaration": "global declarations",
        "instantiation": "instantiations",
        "system": "system definition",
    }
    formulas = (formula.text or "" for formula in root.iterfind("queries/query/formula"))
    return Document(
        file,
        [
            Label(f"{file}: {section}", "declarations", element.text or "")
            for tag, section in sections.items()
            for element in root.iterfind(tag)
        ],
        _by_name(file, [_xml_template(file, element) for element in root.iterfind("template")]),
        [formula.strip() for formula in formulas if without_comments(formula).strip()],
    )


def _xml_template(file: str, template: Element) -> Template:
    name = template.findtext("name", "").strip()
    where = f"{file}: template {name}"

    def text(element: Element, kind: str) -> str:
        texts = [label.text for label in element.iterfind(f"label[@kind='{kind}']") if label.text]
        if len(texts) > 1:
            raise InputError(f"{where} has two {kind} labels on one {element.tag}. Join them.")
        return "".join(texts)

    def reference(element: Element, tag: str) -> str:
        found = element.find(tag)
        return "" if found is None else found.get("ref", "")

    places = {}
    for element in (*template.iterfind("location"), *template.iterfind("branchpoint")):
        key = element.get("id", "")
        if key in places:
            raise InputError(f"{where} has two locations with the id {key!r}. Change one.")
        title = element.findtext("name", "").strip() or f"_{key}"
        invariant = Label(
            f"{where}, invariant of {title}", "expressions", text(element, "invariant")
        )
        places[key] = Place(title, invariant, {element.tag, *(child.tag for child in element)})
    arrows = [
        _arrow(
            where,
            places,
            reference(element, "source"),
            reference(element, "target"),
            [text(element, kind) for kind in _EDGE_LABELS],
        )
        for element in template.iterfind("transition")
    ]
    return Template(
        name,
        Label(f"{where}, parameters", "parameters", template.findtext("parameter", "")),
        Label(f"{where}, declarations", "declarations", template.findtext("declaration", "")),
        places,
        reference(template, "init"),
        arrows,
    )


def _xta_template(file: str, tree: Syntax) -> Template:
    name, parameters, declarations, states, flags, initial, edges = tree.children
    where = f"{file}: template {name}"
    places = {}
    for state in states.children:
        title, invariant = state.children[0], [*state.children, None][1]
        label = Label(f"{where}, invariant of {title}", "expressions", invariant)
        if title in places:
            raise InputError(f"{where}, line {title.line}: {title} is listed twice. Rename one.")
        places[str(title)] = Place(str(title), label, set())
    for flag in flags.children:
        kind = flag.children[0].replace("commit", "committed")
        for title in map(str, flag.children[1::2]):
            if kind == "branchpoint":
                places[title] = Place(title, Label(where, "expressions", None), set())
            _place(where, places, title).flags.add(kind)
    arrows = []
    source = ""
    for edge in edges.children:
        source = str(edge.children[0] or source)
        arrows.append(_arrow(where, places, source, str(edge.children[1]), edge.children[2:6]))
    return Template(
        str(name),
        Label(f"{where}, parameters", "parameters", parameters),
        Label(f"{where}, declarations", "declarations", declarations),
        places,
        str(initial),
        arrows,
    )


def _arrow(
    where: str, places: dict[str, Place], source: str, target: str, labels: list[Syntax]
) -> Arrow:
    title = f"{_place(where, places, source).name} -> {_place(where, places, target).name}"
    return Arrow(
        source,
        target,
        *(
            Label(f"{where}, {kind} of {title}", start, label)
            for (kind, start), label in zip(_EDGE_LABELS.items(), labels, strict=True)
        ),
    )


def _place(where: str, places: dict[str, Place], key: str) -> Place:
    if key not in places:
        raise InputError(f"{where} refers to a location {key!r} that it does not have. Add it.")
    return places[key]
