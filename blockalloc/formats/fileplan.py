"""A plan over files of one format."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from blockalloc.errors import BlockallocError
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, Layout, record_in_hand
from blockalloc.inputs.buffer import ReadBuffer
from blockalloc.inputs.files import InputFile, OpenFile
from blockalloc.inputs.parts import Part
from blockalloc.inputs.plan import BLOCK_BYTES, Location, Plan, Span
from blockalloc.inputs.readers import Cursor, Reader

_MIN_BLOCK_BYTES = 64
_MAX_SMALL_BLOCKS = 1 << 15


def choose_block_bytes(paths: list[tuple[str, str]], batch_bytes: int | None) -> int:
    """Small batches get small blocks, so that they can go to different workers; but never very many of those."""
    if batch_bytes is None or batch_bytes >= 8 * BLOCK_BYTES:
        return BLOCK_BYTES
    total = sum(os.stat(location).st_size for _, location in paths)
    return min(BLOCK_BYTES, max(_MIN_BLOCK_BYTES, batch_bytes // 8, total // _MAX_SMALL_BLOCKS))


class FilePlan(Plan):
    def __init__(self, format: Format, paths: list[tuple[str, str]], batch_bytes: int | None) -> None:
        """Pin and inspect each file. `paths` holds each as given and as an absolute path."""
        self.overhangs = format.overhangs
        self.files: list[InputFile] = []
        self.parts: list[Part] = []
        self._layouts: list[Layout | None] = []
        buffer, block_bytes = ReadBuffer(), choose_block_bytes(paths, batch_bytes)
        for path, location in paths:
            with contextlib.closing(OpenFile.pin(path, location)) as opened:
                buffer.attach(opened)
                part, layout = format.inspect(buffer, opened.file.size, block_bytes)
            self.files.append(opened.file)
            self.parts.append(part)
            self._layouts.append(layout)
        self.block_bytes = max(part.block_bytes for part in self.parts) or BLOCK_BYTES
        self.format = format.for_scan(dict(enumerate(self.parts)))
        self.looks_back = format.looks_back and any(part.block_bytes for part in self.parts)

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        return self.parts[part].reader(self._cursor(part, buffer))

    def identity(self) -> str:
        return repr([(file.inode, part.block_bytes) for file, part in zip(self.files, self.parts, strict=True)])

    def empty_batch(self) -> Batch[Any]:
        cursor = self._cursor(0, ReadBuffer())
        cursor.source.close()
        return Batch(cursor.layout, memoryview(b""), self.parts[0].path, cursor.origin)

    def locate(self, part: int, batch: Batch[Any]) -> Location:
        return Location(Span(part, batch.start, batch.stop), *record_in_hand(batch))

    def describe(self, location: Location) -> str:
        where, (span, record, excerpt) = super().describe(location), location
        if record is None:
            return where
        line = None
        with contextlib.suppress(BlockallocError, OSError):
            cursor = self._cursor(span.part, ReadBuffer())
            with contextlib.closing(cursor.source):
                line = cursor.line_number(record)
        text = excerpt.decode(errors="backslashreplace")
        return f"{where}, at {f'line {line}' if line else 'the record'} (byte {record}): {text}"

    def close(self) -> None:
        self.format.close()

    def prepasses(self, gaps: list[Span]) -> Iterator[tuple[Span, Callable[[], Mapping[Any, Any]]]]:
        for part in sorted({gap.part for gap in gaps}):
            yield from self.format.prepasses(part, self.files[part].for_other_hosts(), self._layouts[part])

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        plan: Any = copy.copy(self)  # mappings stand in for its lists
        wanted = {span.part for span in spans}
        plan.files = {part: self.files[part].for_other_hosts() for part in wanted}
        plan.parts = {part: self.parts[part] for part in wanted}
        plan._layouts = {part: self._layouts[part] for part in wanted}
        plan.format = self.format.excerpt(spans, prepassed)
        return plan  # type: ignore[no-any-return]

    def _cursor(self, part: int, buffer: ReadBuffer) -> Cursor:
        buffer.attach(opened := OpenFile.reopen(self.files[part]))
        try:
            return self.format.cursor(buffer, self._layouts[part], part)
        except BaseException:
            opened.close()
            raise
