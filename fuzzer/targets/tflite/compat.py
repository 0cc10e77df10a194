"""Edits a TFLite file in memory, through FlatBuffers' private tables and the schema's offsets."""

import struct

from ai_edge_litert import schema_py_generated as schema

_OUTPUTS_FIELD = 8  # Of a subgraph's table, in the file's schema.
_SUBGRAPHS_FIELD, _SIGNATURES_FIELD = 8, 18  # Of the model's.


def with_outputs(file: bytes, outputs: list[int]) -> bytes:
    """Append a new list of output tensors to the file, and point its subgraph at that list.

    LiteRT reuses inner tensors' memory. Its own switch against that turns XNNPACK off too.
    """
    table = schema.Model.GetRootAs(file).Subgraphs(0)._tab
    field = table.Pos + table.Offset(_OUTPUTS_FIELD)
    content = bytearray(file) + bytes(-len(file) % 4)
    struct.pack_into("<I", content, field, len(content) - field)
    return bytes(content + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs))


def with_first_subgraph(file: bytes, index: int) -> bytes:
    """Swap a subgraph with the file's first, and drop the signatures.

    LiteRT shows the inner tensors of the first subgraph alone.
    """
    table, content = schema.Model.GetRootAs(file)._tab, bytearray(file)
    first = table.Vector(table.Offset(_SUBGRAPHS_FIELD))
    for slot, other in ((first, first + 4 * index), (first + 4 * index, first)):
        struct.pack_into("<I", content, slot, table.Indirect(other) - slot)
    struct.pack_into("<I", content, table.Vector(table.Offset(_SIGNATURES_FIELD)) - 4, 0)
    return bytes(content)
