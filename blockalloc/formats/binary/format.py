"""Records of one size: raw blocks, NumPy records and .npy files."""

import math
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from blockalloc.core.errors import FormatError, check_int
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, Layout
from blockalloc.formats.binary.cursor import FixedCursor
from blockalloc.formats.signatures import refuse_parquet, refuse_pointer
from blockalloc.formats.text.cursor import RECORD_LIMIT
from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.codecs import compressed_suffixes, detect_codec
from blockalloc.io.opening import HEAD_BYTES
from blockalloc.io.parts import Part, SeekablePart

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike, NDArray

_NPY_MAGIC = b"\x93NUMPY"
_NPY_HEADER_LIMIT = 1 << 20
_STRING_OR_LONG = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?<=\d)L""")  # Python 2 wrote (3L, 2L)


class BlocksLayout(Layout):
    def __init__(self, start: int, record_bytes: int) -> None:
        self.start = start
        self.record_bytes = record_bytes

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        buffer, size = batch.buffer, self.record_bytes
        return (buffer[at : at + size] for at in range(0, len(buffer), size))

    def count(self, batch: Batch[Any]) -> int:
        return -(-len(batch.buffer) // self.record_bytes)

    def check_size(self, path: str, size: int) -> None:
        """A file's last block may be shorter."""


class ArrayLayout(BlocksLayout):
    def __init__(self, start: int, dtype: "np.dtype[Any]", row_shape: tuple[int, ...] = ()) -> None:
        super().__init__(start, dtype.itemsize * math.prod(row_shape))
        self.dtype = dtype
        self.row_shape = row_shape

    def records(self, batch: Batch[Any]) -> Iterator[Any]:
        return iter(batch.array)

    def check_size(self, path: str, size: int) -> None:
        if size < self.start or (size - self.start) % self.record_bytes:
            raise FormatError(
                f"{path} has {size} bytes, which after offset {self.start} is not a whole number of records of "
                f"{self.record_bytes} bytes; check `dtype` and `offset`, and that the file is complete"
            )

    def array(self, buffer: memoryview) -> "NDArray[Any]":
        import numpy as np

        return np.ndarray((len(buffer) // self.record_bytes, *self.row_shape), self.dtype, buffer)


class FixedFormat(Format):
    opens_archives = False

    def find_layout(self, buffer: ReadBuffer) -> BlocksLayout:
        raise NotImplementedError

    def inspect(self, buffer: ReadBuffer, block_bytes: int) -> tuple[Part, Layout]:
        layout = self.find_layout(buffer)
        whole_records = max(1, block_bytes // layout.record_bytes) * layout.record_bytes
        return SeekablePart(buffer.source.name, buffer.source.size, layout.start, whole_records), layout

    def cursor(self, buffer: ReadBuffer, layout: BlocksLayout | None, part: int) -> FixedCursor:
        return FixedCursor(buffer, layout or self.find_layout(buffer))


class BlocksFormat(FixedFormat):
    def __init__(self, block_size: int) -> None:
        self._layout = BlocksLayout(0, check_int("block_size", block_size, 1, RECORD_LIMIT))
        self.options = f"blocks(block_size={self._layout.record_bytes})"

    def find_layout(self, buffer: ReadBuffer) -> BlocksLayout:
        return self._layout


class RecordsFormat(FixedFormat):
    def __init__(self, dtype: "DTypeLike", offset: int) -> None:
        import numpy as np

        if dtype is None:
            raise TypeError("dtype must describe one record, such as '<u4' or [('id', '<u8'), ('x', '<f4')]")
        self._layout = ArrayLayout(check_int("offset", offset, 0), np.dtype(dtype))
        _check_rows(self._layout, "dtype")
        self.options = f"records(dtype={self._layout.dtype}, offset={self._layout.start})"

    def find_layout(self, buffer: ReadBuffer) -> BlocksLayout:
        source, path, layout = buffer.source, buffer.source.name, self._layout
        if source.live:
            buffer.wait_for(0, layout.start + min(layout.record_bytes, len(_NPY_MAGIC)))
        head = buffer.peek(0, HEAD_BYTES)
        refuse_pointer(path, head)
        # Binary records may begin with any bytes, so the name, or in a pipe gzip's method, must agree.
        named = os.path.splitext(path)[1].lower() in compressed_suffixes()
        if (codec := detect_codec(head)) and (
            named or (source.live and (codec.name != "gzip" or head[2:3] == b"\x08"))
        ):
            raise FormatError(f"{path} is compressed with {codec.name}; records() needs it decompressed first")
        if head.startswith(_NPY_MAGIC) and not layout.start:
            raise FormatError(f"{path} is a NumPy .npy file; use blockalloc.npy()")
        if not source.live or buffer.at_end:
            layout.check_size(path, buffer.stop if source.live else source.size)
        return layout


class NpyFormat(FixedFormat):
    options = "npy()"

    def check_pipe(self, name: str) -> None:
        raise ValueError(
            f"npy() cannot read {name}, a pipe or an open file; pass a path, or use records() and `offset`"
        )

    def find_layout(self, buffer: ReadBuffer) -> BlocksLayout:
        source, path, size = buffer.source, buffer.source.name, buffer.source.size
        start, dtype, shape, fortran_order = _read_npy_header(source)
        if fortran_order and sum(length > 1 for length in shape) > 1:
            raise FormatError(f"{path} is in Fortran order, which scatters its rows; save np.ascontiguousarray(array)")
        layout = ArrayLayout(start, dtype, shape[1:])
        _check_rows(layout, path)
        expected = start + dtype.itemsize * math.prod(shape)
        if size > expected and source.read(expected, len(_NPY_MAGIC)) == _NPY_MAGIC:
            raise FormatError(
                f"{path} holds several arrays, one appended to another at byte {expected}. Call np.load on the open "
                "file once for each, and save them as one array or in separate files"
            )
        if size != expected:
            raise FormatError(f"{path} has {size} bytes, but its header calls for {expected}; save or fetch it again")
        return layout


def _check_rows(layout: ArrayLayout, subject: str) -> None:
    if layout.dtype.hasobject:
        raise FormatError(f"{subject} holds Python objects, which have no fixed layout; use numbers or sized strings")
    if not 0 < layout.record_bytes <= RECORD_LIMIT:
        raise FormatError(f"{subject} has rows of {layout.record_bytes} bytes; they must have 1 to {RECORD_LIMIT}")


def _read_npy_header(source: ByteSource) -> tuple[int, "np.dtype[Any]", tuple[int, ...], bool]:
    """NumPy's public header readers stop at version 2.0, and np.load would not say by how much a file is short."""
    import ast

    from numpy.lib.format import descr_to_dtype

    path, head = source.name, bytes(source.read(0, HEAD_BYTES))
    if not head.startswith(_NPY_MAGIC):
        refuse_pointer(path, head)
        refuse_parquet(path, head)
        codec = detect_codec(head)
        packing = "zip (.npz)" if head.startswith(b"PK") else codec and codec.name
        remedy = f"it is {packing} data, so unpack it first" if packing else "use records() for raw binary data"
        raise FormatError(f"{path} is not a .npy file; {remedy}")
    try:
        text_start = {1: 10, 2: 12, 3: 12}[head[6]]
        length = int.from_bytes(head[8:text_start], "little")
        text = str(source.read(text_start, min(length, _NPY_HEADER_LIMIT)), "utf-8" if head[6] == 3 else "latin-1")
        header = ast.literal_eval(_STRING_OR_LONG.sub(r"\1", text))
        shape = tuple(check_int("shape", extent, 0) for extent in header["shape"])
        return text_start + length, descr_to_dtype(header["descr"]), shape, header["fortran_order"]
    except (LookupError, SyntaxError, TypeError, ValueError) as error:
        raise FormatError(f"{path} has a damaged .npy header ({error!r}); save or fetch it again") from None
