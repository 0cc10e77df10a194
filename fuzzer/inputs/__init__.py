"""Seeds, labels and domains, from users' files and options."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

ANY_PARAMETER = "**"
LABEL_NAMES = ("y", "labels", "label")
TEXT, PICTURES, SOUND = "text", "pixels", "sound"
"""What a processor can take, each by the name of its input."""


@dataclass(frozen=True)
class Entry:
    """What a spec or a model says of one feature or one input. docs/domain.md lists the keys."""

    name: str
    type: str | None = None
    lower: float | tuple[float, ...] | None = None
    upper: float | tuple[float, ...] | None = None
    cont_value_flag: bool = True
    frozen: bool = False
    missing: bool | None = None
    values: tuple[Any, ...] = ()
    unseen: bool | None = None
    one_hot: str | None = None
    column: str | None = None
    shape: tuple[int, ...] | None = None
    vocabulary: int | str | tuple[int, ...] | None = None
    pad: int | None = None
    protected: tuple[int, ...] = ()
    min_length: int | None = None
    max_length: int | None = None
    derived_from: str | None = None
    rule: str = "mask"
    rate: int | None = None
    dtype: str | None = None
    """Its pandas dtype in the seeds, for a model that is given data frames."""
    codes: tuple[Any, ...] = ()
    """The categories in the order of their codes. Never read from a spec: the model decides it."""
    unlearnt: tuple[Any, ...] = ()
    """Those of the codes that the spec or the seeds have added to the model's."""


@dataclass(frozen=True)
class FreeAxis:
    """What a model says of a length that it leaves open."""

    name: str = ""
    """Axes that share one have the same length."""
    low: int = 1
    high: int | None = None
    step: int = 1
    is_shown: bool = True
    """False for a name that the exporter made up."""


@dataclass(frozen=True)
class InputSpec:
    """One input as the model declares it, and then as the spec and the seeds complete it."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    """Of one row. None stands for a length that the model leaves open."""
    batch: int | None = None
    """A fixed length of the batch axis; 0 if there is no such axis."""
    features: tuple[Entry, ...] = ()
    """The columns, if the input is a table."""
    takes_missing: bool = False
    entry: Entry | None = None
    free: tuple[FreeAxis, ...] = field(default=(), repr=False, compare=False)
    """One for each open length, if the model says more of them. The batch's may come first."""
    sizing: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)
    """If it takes pictures in 8-bit levels: how its processor resizes and crops one."""

    @property
    def free_axes(self) -> dict[int, FreeAxis]:
        """The open lengths, by their place in `shape`."""
        places = [place for place, length in enumerate(self.shape) if length is None]
        said = dict(zip(reversed(places), reversed(self.free), strict=False))
        return {place: said.get(place, FreeAxis()) for place in places}

    def __str__(self) -> str:
        return f"{self.name} {self.dtype}{shape_text(self.shape)}"

    @property
    def is_text(self) -> bool:
        return bool(self.entry and self.entry.type == "text")


def is_label(spec: InputSpec, specs: Sequence[InputSpec]) -> bool:
    """Whether its name marks it as a label.

    A float `y` shaped like another input is half of a pair.
    """
    others = [each for each in specs if each is not spec]
    is_paired = plain(spec.name) == "y" and any(
        (each.shape, each.dtype) == (spec.shape, spec.dtype) and "float" in spec.dtype
        for each in others
    )
    return bool(others) and plain(spec.name) in LABEL_NAMES and not is_paired


def parameter_names(
    function: Callable[..., Any], *, only_optional: bool = False
) -> tuple[str, ...]:
    """The parameters that can be given by keyword, with `ANY_PARAMETER` if all others can too."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Compiled code need not say.
        return (ANY_PARAMETER,)
    return tuple(
        ANY_PARAMETER if each.kind == each.VAR_KEYWORD else each.name
        for each in parameters
        if each.kind not in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL)
        and not (only_optional and each.default is each.empty)
    )


def shape_text(shape: tuple[int | None, ...]) -> str:
    return f"[{', '.join('?' if length is None else str(length) for length in shape)}]"


def plain(name: Any) -> str:
    """A name without what people and libraries vary: letter case, and spaces for underscores."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def identifier(name: Any) -> str:
    """A column's plain name as skl2onnx writes it, with an underscore for each other sign."""
    return plain(re.sub(r"\W|^(?=\d)", "_", plain(name)))


def category_key(value: Any) -> str:
    """A key that is the same however one category is written: 1, 1.0, True and TRUE."""
    key = plain(value).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(key, key)


def numbered_features(count: int) -> tuple[Entry, ...]:
    return tuple(Entry(f"f{column}") for column in range(count))


def are_numbered(features: tuple[Entry, ...]) -> bool:
    """Whether the names are only positions, which say nothing about what a column holds."""
    return all(plain(each.column or each.name) == f"f{n}" for n, each in enumerate(features))
