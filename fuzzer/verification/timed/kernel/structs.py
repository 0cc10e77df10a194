"""Records of 64-bit words that Python and the compiled search share. `jit` is their other half."""

import ctypes
from array import array
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Generic, TypeAlias, TypeVar, get_args

Words: TypeAlias = Annotated[Any, "a pointer to words"]
Tail: TypeAlias = Annotated[Any, "words that continue a row"]
Row = TypeVar("Row")

reallocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("PyMem_RawRealloc", ctypes.pythonapi)
)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


def words(values: Iterable[int]) -> Words:
    content = array("q", values)
    return (ctypes.c_int64 * len(content)).from_buffer(content)


class Struct:
    """Each annotated field is one word: an int, or the address of words or of another Struct."""

    _positions: ClassVar[dict[str, int]]

    def __init__(self, address: int = 0, /, **fields: Any) -> None:
        layout = ctypes.c_int64 * len(type(self).__annotations__)
        vars(self)["_words"] = layout.from_address(address) if address else layout()
        for name, value in fields.items():
            setattr(self, name, value)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._positions = {name: position for position, name in enumerate(cls.__annotations__)}

    def __getattr__(self, name: str) -> Any:
        return self._words[self._positions[name]]

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, int):
            vars(self)[name] = value
            value = address_of(value)
        self._words[self._positions[name]] = value


def address_of(value: Any) -> int:
    return ctypes.addressof(value._words if isinstance(value, Struct) else value)


class Rows(Struct, Generic[Row]):
    """A list of rows of equal width, which the compiled code grows. Growing moves the rows."""

    data: Row
    count: int
    capacity: int
    width: int

    @staticmethod
    def of(kind: Any, rows: Iterable[Any] = (), tail: int = 0) -> "Rows[Any]":
        """Rows of a Struct, with `tail` more words each; or of Words, `tail` long."""
        fields = {} if get_args(kind) else kind.__annotations__
        width = sum(field != Tail for field in fields.values()) + tail
        content = words(word for row in rows for word in (row._words if fields else row))
        count = len(content) // width
        data = reallocate(None, ctypes.sizeof(content))
        ctypes.memmove(data, content, ctypes.sizeof(content))
        made: Rows[Any] = Rows(data=data, count=count, capacity=count, width=width)
        vars(made)["_kind"] = kind
        return made

    def __getitem__(self, index: int) -> Row:
        address = self._words[0] + 8 * self.width * index
        if get_args(self._kind):
            return (ctypes.c_int64 * self.width).from_address(address)  # type: ignore[return-value]
        return self._kind(address)

    def listed(self) -> list[Row]:
        return [self[index] for index in range(self.count)]

    def bytes_used(self) -> int:
        return 8 * self.width * self.count

    def __del__(self, free: Any = _free) -> None:
        free(self._words[0])
