"""An archive as one part, whose members are each read by the source's own format. An offset also says which member."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from blockalloc.core.errors import BlockallocError, FormatError, printable
from blockalloc.core.spans import END, member_at, member_start
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, Layout, move_batch
from blockalloc.io.archives.archive import MOST_DEPTH, Archive
from blockalloc.io.archives.member import Member, temporary_copy
from blockalloc.io.archivesigns import glob_remedy
from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.local import InputFile
from blockalloc.io.opening import open_content, open_input
from blockalloc.io.pages import Pages
from blockalloc.io.parts import DividedPart, Part, SequentialPart, choose_edges
from blockalloc.io.readers import Reader
from blockalloc.io.streams import StreamReader

_STRETCH_BYTES = 256 << 10  # at least, as stored


def open_archive(format: Format, buffer: ReadBuffer, stored: ByteSource) -> Archive:
    inside, is_folder = format.inside.get(stored.name), format.opens_archives
    depth = MOST_DEPTH if is_folder else format.nested_depth(buffer, inside)
    return Archive(buffer, stored, inside, is_folder and format.structured, depth)


def part_for(archive: Archive, stored: ByteSource, counts_members: bool) -> Part:
    """A zip is divided between its members. Offsets are their numbers if the format `counts_members`."""
    if not (sizes := archive.stored_sizes()):
        return SequentialPart(stored.name, stored.size)
    numbers, ends = choose_edges(range(1, len(sizes)), sizes[:-1], _STRETCH_BYTES), [0, *itertools.accumulate(sizes)]
    edges = numbers if counts_members else list(map(member_start, numbers))
    return DividedPart(stored.name, stored.size, edges, [min(ends[number], stored.size) for number in numbers])


def inspect_archive(format: Format, buffer: ReadBuffer, stored: ByteSource) -> Part:
    if buffer.source is not stored or stored.file.remote:  # type: ignore[attr-defined]
        return SequentialPart(stored.name, stored.size)  # looking into it would cost as much as its reader's start
    archive = open_archive(format, buffer, stored)
    part = part_for(archive, stored, counts_members=False)
    if archive.can_divide and not format.is_columnar:  # a format may learn from its first file
        with contextlib.suppress(BlockallocError):  # its worker will meet that again, at its turn
            for member in itertools.islice(archive.members(), 1):
                (inner := ReadBuffer(buffer.notices)).attach(member.open())
                format.preview_member(inner)
    return part


def member_paths(format: Format, file: InputFile, count: int) -> list[str]:
    """Those of the first so many members that offsets count, as far as the file can still be read."""
    paths: list[str] = []
    with contextlib.suppress(BlockallocError, OSError), contextlib.closing(open_input(file)) as stored:
        (buffer := ReadBuffer()).attach(stored)
        open_content(buffer, whole=False)
        with contextlib.closing(open_archive(format, buffer, stored)) as archive:
            paths.extend(itertools.islice(format.member_paths(archive), count))
    return paths


class ArchiveReader(StreamReader):
    def __init__(self, format: Format, buffer: ReadBuffer, stored: ByteSource, part: Part, index: int) -> None:
        """`buffer` is attached to the content of what is `stored`."""
        super().__init__(buffer.source, archive := open_archive(format, buffer, stored), part)
        self._format, self._archive, self._index = format, archive, index
        self._buffer = ReadBuffer(archive.notices)
        self._members: Iterator[Member] | None = None
        self._number, self._passed = 0, 0  # of the member that is being read; how many `_members` has given
        self._inner: Reader | None = None
        self._start: int | None = None  # in that member, if its reader has yet to be moved there
        self._path = ""

    def first_layout(self) -> Layout:
        """That of the first member. It stays open."""
        self.move_to(0)
        layout: Layout = (self._member_reader() or self._open(_Nothing(f"{self._archive.name}/"))).layout
        return layout

    def move_to(self, start: int) -> None:
        number, self._start = member_at(start)
        if number != self._number:
            self._close_member()
        self._number = number

    def next_batch(self, run_bytes: int, batch_bytes: int) -> tuple[Batch[Any] | None, int | None]:
        last, stop = member_at(self.stop) if self.stop < END else (END, 0)
        if (self._number, self._start or 0) >= (last, stop) or (inner := self._member_reader()) is None:
            return None, None
        base, stop = member_start(self._number), stop if self._number == last else END
        if self._start is not None:
            inner.seek(self._start, stop, stop, 0)
            self._start = None
        batch = inner.read(run_bytes, batch_bytes)
        if batch is not None:
            if base + batch.stop >= member_start(self._number + 1):
                raise FormatError(f"{self._path} is too large for its place in the archive; unpack it first")
            move_batch(batch, base)
        if inner.offset < inner.stop:
            self._buffer.source.forget(self._buffer.start)
            return batch, base + inner.offset
        if self._number == last:
            return batch, None
        self._close_member()
        self._number, self._start = self._number + 1, 0
        return batch, offset if (offset := member_start(self._number)) < self.stop else None

    def close(self) -> None:
        try:
            self._close_member()
        finally:
            super().close()

    def _member_reader(self) -> Reader | None:
        if self._inner is None:
            if self._members is None or self._number < self._passed:
                self._members, self._passed = self._archive.members(), 0
            members, self._members = self._members, None  # or its silence after an error would pass for the end
            member = next(itertools.islice(members, self._number - self._passed, None), None)
            if member is not None:
                self._members, self._passed, self._path = members, self._number + 1, member.path
                self._inner = self._open_member(member)
        return self._inner

    def _open_member(self, member: Member) -> Reader:
        source = member.open()
        try:
            return self._open(temporary_copy(source) if self._format.is_columnar else source)
        except FormatError as error:
            if remedy := glob_remedy(member.path, self._format.member_suffix()):
                error.add_note(printable(remedy.removeprefix(". ")))
            raise

    def _open(self, source: ByteSource) -> Reader:
        self._buffer.attach(source)
        try:
            reader = self._format.reader(self._buffer, None, SequentialPart(source.name, source.size), self._index)
        except BaseException:
            self._buffer.source.close()
            raise
        reader.number_lines()  # since counting them later could mean decoding all the members before
        return reader

    def _close_member(self) -> None:
        inner, self._inner = self._inner, None
        if inner is not None:
            inner.close()


class _Nothing(ByteSource):
    def __init__(self, name: str) -> None:
        self.name = name

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        return True
