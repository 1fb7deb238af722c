"""A plan over files of one format."""

import contextlib
import copy
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from blockalloc.errors import BlockallocError
from blockalloc.formats.batch import Batch, Layout
from blockalloc.formats.boundaries import Memo
from blockalloc.formats.inputs import InputFile, OpenFile
from blockalloc.formats.plan import BLOCK_BYTES, Part, Plan, Reader, Span, Words
from blockalloc.formats.window import Window

SEGMENT_BYTES = 1 << 20  # the stretch of a CSV file whose effect on the quote state is worked out once, and shared
_MIN_BLOCK_BYTES = 64
_MAX_SMALL_BLOCKS = 1 << 15


class Cursor(Protocol):
    """Reads one open file."""

    @property
    def layout(self) -> Layout: ...
    def read(self, start: int, stop: int, batch_bytes: int | None) -> Iterator[tuple[int, Batch[Any] | None]]: ...
    def stored_offset(self) -> int: ...
    def line_number(self, offset: int) -> int | None: ...


class Format(Protocol):
    @property
    def options(self) -> str:
        """The format and its arguments, as a checkpoint records them."""

    @property
    def overhangs(self) -> bool: ...
    @property
    def needs_memo(self) -> bool: ...

    def survey(self, opened: OpenFile, window: Window, block_bytes: int) -> tuple[Part, Layout | None]:
        """Check a file before any work. A streamed one is left for its worker to inspect."""

    def cursor(self, opened: OpenFile, window: Window, layout: Any, memo: Memo) -> Cursor: ...


def choose_block_bytes(paths: list[tuple[str, str]], batch_bytes: int | None) -> int:
    """Small batches get small blocks, so that they can go to different workers; but never very many of those."""
    if batch_bytes is None or batch_bytes >= 8 * BLOCK_BYTES:
        return BLOCK_BYTES
    total = sum(os.stat(location).st_size for _, location in paths)
    return min(BLOCK_BYTES, max(_MIN_BLOCK_BYTES, batch_bytes // 8, total // _MAX_SMALL_BLOCKS))


class FilePlan(Plan):
    def __init__(self, format: Format, paths: list[tuple[str, str]], batch_bytes: int | None) -> None:
        """Fix each file's size and layout. `paths` holds each as given and as an absolute path."""
        self.format = format
        self.overhangs = format.overhangs
        self.files: list[InputFile] = []
        self.layouts: list[Layout | None] = []
        self.parts: list[Part] = []
        window, block_bytes = Window(), choose_block_bytes(paths, batch_bytes)
        for path, location in paths:
            with contextlib.closing(OpenFile.survey(path, location)) as opened:
                part, layout = format.survey(opened, window, block_bytes)
            self.files.append(opened.file)
            self.parts.append(part)
            self.layouts.append(layout)
        self.segment_bytes = SEGMENT_BYTES
        segments = (part.size // SEGMENT_BYTES if format.needs_memo and part.block else 0 for part in self.parts)
        self.first_words = list(itertools.accumulate(segments, initial=0))
        self.memo_words = self.first_words[-1]

    def reader(self, memo: Words | None) -> "FileReader":
        return FileReader(self, memo)

    def identity(self) -> str:
        return repr([(file.inode, part.block) for file, part in zip(self.files, self.parts, strict=True)])

    def for_other_hosts(self) -> "FilePlan":
        plan = copy.copy(self)
        plan.files = [file._replace(inode=None) for file in self.files]
        return plan

    def empty_batch(self) -> Batch[Any]:
        with contextlib.closing(self.reader(None)) as reader:
            layout = reader.cursor(0).layout
        return Batch(layout, memoryview(b""), self.parts[0].path, layout.start)

    def describe(self, span: Span, record: int | None, excerpt: bytes) -> str:
        where = super().describe(span, record, excerpt)
        if record is None:
            return where
        line = None
        with contextlib.suppress(BlockallocError, OSError), contextlib.closing(self.reader(None)) as reader:
            line = reader.cursor(span.part).line_number(record)
        text = excerpt.decode(errors="backslashreplace")
        return f"{where}, at {f'line {line}' if line else 'the record'} (byte {record}): {text}"


class _OpenPart(NamedTuple):
    part: int
    file: OpenFile
    cursor: Cursor


class FileReader(Reader):
    def __init__(self, plan: FilePlan, memo: Words | None) -> None:
        self._plan = plan
        self._memo = memo
        self._window = Window()
        self._open: _OpenPart | None = None

    def cursor(self, part: int) -> Cursor:
        return self._opened(part).cursor

    def read(self, span: Span, batch_bytes: int | None) -> Iterator[tuple[int, Batch[Any] | None]]:
        return self.cursor(span.part).read(span.start, span.stop, batch_bytes)

    def stored_offset(self) -> int:
        return self._open.cursor.stored_offset() if self._open else 0

    def advise(self, span: Span) -> None:
        self._opened(span.part).file.advise(span.start, span.stop)

    def close(self) -> None:
        if self._open:
            file, self._open = self._open.file, None
            file.close()

    def _opened(self, part: int) -> _OpenPart:
        if self._open is None or self._open.part != part:
            self.close()
            plan = self._plan
            memo = Memo(self._memo, plan.first_words[part], plan.segment_bytes)
            file = OpenFile.reopen(plan.files[part])
            try:
                self._open = _OpenPart(part, file, plan.format.cursor(file, self._window, plan.layouts[part], memo))
            except BaseException:
                file.close()
                raise
        return self._open
