"""Read an ONNX file's graph without its weights.

Protobuf's parser copies every byte that it is given. So the few messages that lead to a weight are
taken apart here, and each large weight is replaced by a reference to external data.
"""

import mmap
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import onnx

WEIGHTS_FILE = "weights"
_LARGE_TENSOR = 1 << 16  # Shape inference reads the values of smaller ones.
_ALIGNMENT, _CHUNK = 64, 1 << 20
_VARINT, _DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}  # Protobuf's wire types.
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_NODE, _INITIALIZER = onnx.GraphProto.NODE_FIELD_NUMBER, onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_ATTRIBUTE, _TENSOR = onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER, onnx.AttributeProto.T_FIELD_NUMBER
_VALUES = onnx.TensorProto.RAW_DATA_FIELD_NUMBER, onnx.TensorProto.FLOAT_DATA_FIELD_NUMBER
_CONSTANT = onnx.AttributeProto(name="value").SerializeToString()


class _Field(NamedTuple):
    number: int
    whole: slice
    content: slice

    @property
    def is_large(self) -> bool:
        return self.content.stop - self.content.start >= _LARGE_TENSOR


class Skeleton:
    """A file's `model`, whose large initializers and constants refer to `WEIGHTS_FILE`."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self.weights: dict[int, slice] = {}
        """Where each weight lies in the model's file, by its offset in `WEIGHTS_FILE`."""
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as self._data,
        ):
            node = partial(self._message, {_ATTRIBUTE: self._attribute})
            graph = partial(self._message, {_NODE: node, _INITIALIZER: self._tensor})
            serialised = self._message({_GRAPH: graph}, slice(0, len(self._data)))
        self.model = onnx.load_model_from_string(serialised)

    def write_weights(self, folder: Path) -> None:
        with self._path.open("rb") as source, (folder / WEIGHTS_FILE).open("wb") as copy:
            for offset, place in self.weights.items():
                source.seek(place.start)
                copy.seek(offset)
                for start in range(place.start, place.stop, _CHUNK):
                    copy.write(source.read(min(_CHUNK, place.stop - start)))

    def _message(self, inner: dict[int, Callable[[slice], bytes]], place: slice) -> bytes:
        """Copy a message, with each of its large `inner` messages rewritten."""
        parts = []
        for field in self._fields(place):
            if field.number in inner and field.is_large:
                content = inner[field.number](field.content)
                parts += [_varint(field.number << 3 | _DELIMITED), _varint(len(content)), content]
            else:
                parts.append(self._data[field.whole])
        return b"".join(parts)

    def _attribute(self, place: slice) -> bytes:
        # A tree ensemble's attributes have millions of fields, and no tensor among them.
        is_constant = self._data[place.start : place.start + len(_CONSTANT)] == _CONSTANT
        return self._message({_TENSOR: self._tensor}, place) if is_constant else self._data[place]

    def _tensor(self, place: slice) -> bytes:
        values = [field for field in self._fields(place) if field.number in _VALUES]
        if len(values) != 1 or not values[0].is_large:
            return self._data[place]
        _, whole, content = values[0]
        rest = self._data[place.start : whole.start] + self._data[whole.stop : place.stop]
        tensor, length = onnx.TensorProto.FromString(rest), content.stop - content.start
        tensor.data_location = onnx.TensorProto.EXTERNAL
        del tensor.external_data[:]
        for key, value in {
            "location": WEIGHTS_FILE,
            "offset": self._size,
            "length": length,
        }.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights[self._size] = content
        self._size += length + -length % _ALIGNMENT
        return tensor.SerializeToString()

    def _fields(self, place: slice) -> Iterator[_Field]:
        start = place.start
        while start < place.stop:
            tag, content = self._read_varint(start)
            if tag & 7 == _DELIMITED:
                length, content = self._read_varint(content)
            elif tag & 7 == _VARINT:
                length = self._read_varint(content)[1] - content
            else:
                length = _FIXED_WIDTHS.get(tag & 7, place.stop)
            if not tag or (stop := content + length) > place.stop:
                raise ValueError("it is cut short or damaged")
            yield _Field(tag >> 3, slice(start, stop), slice(content, stop))
            start = stop

    def _read_varint(self, start: int) -> tuple[int, int]:
        """Give the number at `start`, and where it ends."""
        value = 0
        for count, byte in enumerate(self._data[start : start + 10]):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                return value, start + count + 1
        raise ValueError("it is cut short or damaged")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
