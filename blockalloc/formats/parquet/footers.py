"""Joining Parquet files of one schema into one, so that each worker can encode some of a file's row groups.

Only the footer knows where pages lie. It is a struct in Thrift's compact protocol, whose fields parquet.thrift numbers.
"""

import io
from typing import Any

MAGIC = b"PAR1"

Struct = dict[int, tuple[int, Any]]  # by a field's number: its type and its value

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_ROWS, _ROW_GROUPS = 3, 4  # of FileMetaData
_COLUMNS, _GROUP_OFFSET, _ORDINAL = 1, 5, 7  # of RowGroup
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3  # of ColumnChunk
_PAGE_OFFSETS = 9, 10, 11, 14  # of ColumnMetaData


def split_file(file: memoryview) -> tuple[memoryview, bytes]:
    """Its pages, and its footer."""
    start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    return file[len(MAGIC) : start], bytes(file[start:-8])


def file_ending(footers: list[tuple[int, bytes]]) -> bytes:
    """What follows the pages of several files, given where those of each now begin, and its footer."""
    footer = footers[0][1] if len(footers) == 1 else _joined(footers)
    return footer + len(footer).to_bytes(4, "little") + MAGIC


def _joined(footers: list[tuple[int, bytes]]) -> bytes:
    rows, count, groups, out = 0, 0, bytearray(), bytearray()
    for offset, footer in footers:
        metadata = _read(io.BytesIO(footer), _STRUCT)
        rows += metadata[_ROWS][1]
        for group in metadata[_ROW_GROUPS][1][1]:
            _move(group, offset - len(MAGIC))
            _write(groups, _STRUCT, group)  # at once, since dicts would take fifty times the memory
            count += 1
    _write(out, _STRUCT, metadata | {_ROWS: (_I64, rows), _ROW_GROUPS: (_LIST, _list_header(_STRUCT, count) + groups)})
    return bytes(out)


def _move(group: Struct, distance: int) -> None:
    def shift(struct: Struct, *fields: int) -> None:
        struct |= {field: (_I64, struct[field][1] + distance) for field in fields if struct.get(field, (0, 0))[1]}

    group.pop(_ORDINAL, None)  # only encryption needs it
    shift(group, _GROUP_OFFSET)
    for chunk in group[_COLUMNS][1][1]:
        shift(chunk, _CHUNK_OFFSET)
        shift(chunk[_CHUNK_METADATA][1], *_PAGE_OFFSETS)


def _read(source: io.BytesIO, kind: int) -> Any:
    if kind in (_I16, _I32, _I64):
        return (zigzag := _read_varint(source)) >> 1 ^ -(zigzag & 1)
    if kind == _BINARY:
        return source.read(_read_varint(source))
    if kind in (_LIST, _SET):
        count, inner = divmod(source.read(1)[0], 16)
        return inner, [_read(source, inner) for _ in range(_read_varint(source) if count == 15 else count)]
    if kind != _STRUCT:
        return source.read({_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind])
    struct, field = Struct(), 0
    while header := source.read(1)[0]:
        step, inner = divmod(header, 16)
        field = field + step if step else _read(source, _I16)
        struct[field] = inner, b"" if inner in (_TRUE, _FALSE) else _read(source, inner)
    return struct


def _write(out: bytearray, kind: int, value: Any) -> None:
    if kind in (_I16, _I32, _I64):
        out += _varint(value << 1 ^ value >> 63)
    elif kind == _BINARY:
        out += _varint(len(value)) + value
    elif isinstance(value, bytes):  # it is encoded already
        out += value
    elif kind == _STRUCT:
        previous = 0
        for field, (inner, content) in value.items():
            is_near = 0 < field - previous < 16
            out += bytes([(field - previous) << 4 | inner]) if is_near else bytes([inner]) + _varint(field << 1)
            _write(out, inner, content)
            previous = field
        out.append(0)
    else:
        out += _list_header(value[0], len(value[1]))
        for item in value[1]:
            _write(out, value[0], item)


def _list_header(kind: int, count: int) -> bytes:
    return bytes([count << 4 | kind]) if count < 15 else bytes([0xF0 | kind]) + _varint(count)


def _read_varint(source: io.BytesIO) -> int:
    number = shift = 0
    while (byte := source.read(1)[0]) & 0x80:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
    return number | byte << shift


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])
