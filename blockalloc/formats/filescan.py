"""A scan over files and pipes of one format."""

import contextlib
import copy
import os
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from blockalloc.core.errors import BlockallocError, Fault, FormatError, fault_of, printable, shown
from blockalloc.core.notices import Notices
from blockalloc.core.spans import IN_ARCHIVE, Gap, Location, Span, member_at
from blockalloc.formats.base import Format
from blockalloc.formats.batch import (
    Batch,
    Layout,
    explain_misuse,
    record_in_hand,
    was_read_ahead,
)
from blockalloc.formats.text.linenumbers import LineIndex
from blockalloc.formats.text.transitions import SEGMENT_BYTES
from blockalloc.io.archivesigns import ArchiveFound, has_archive_suffix
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.codecs import codec_for_name
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.local import InputFile, OpenFile, pin_digest
from blockalloc.io.opening import open_content, open_input
from blockalloc.io.parts import Part, PipePart, SequentialPart
from blockalloc.io.readers import Reader
from blockalloc.io.scan import BLOCK_BYTES, LINE_COUNT_SECONDS, Scan

if TYPE_CHECKING:
    from blockalloc.io.listing.catalog import Catalog

MANY_FILES = 1000  # up to this many are all inspected before any work

_FIRST_FILES = 16  # of more, these are inspected, and those that are large enough to need sharing out
_LARGE_SHARE, _LARGE_BYTES = 1 / 256, 1 << 20
_MIN_BLOCK_BYTES = 64
_MAX_SMALL_BLOCKS = 1 << 15
_INDEXED_FILES = 256


def choose_block_bytes(total_bytes: Callable[[], int], batch_bytes: int | None) -> int:
    """Small batches get small blocks, so that they can go to different workers; but never very many of those."""
    if batch_bytes is None or batch_bytes >= 8 * BLOCK_BYTES:
        return BLOCK_BYTES
    return min(BLOCK_BYTES, max(_MIN_BLOCK_BYTES, batch_bytes // 8, total_bytes() // _MAX_SMALL_BLOCKS))


class Input(NamedTuple):
    part: Part
    file: InputFile | None  # None for a pipe
    layout: Layout | None = None  # None if its reader must find it


class _Parts(Sequence[Part]):
    """A scan's parts. A file that was not inspected is a sequential part, which exists only while it is in use."""

    def __init__(self, count: int, catalog: "Catalog | None") -> None:
        self.inspected: dict[int, Input] = {}
        self.catalog = catalog
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self.input(index).part

    def input(self, index: int) -> Input:
        if found := self.inspected.get(index):
            return found
        if self.catalog is None or not 0 <= index < self._count:
            raise IndexError(index)
        file = self.catalog.file(index)
        return Input(SequentialPart(file.path, file.size), file)


class FileScan(Scan):
    """The parts are the inputs, in order."""

    parts: _Parts
    numbers_lines = False  # many records' lines may be asked for

    def __init__(
        self, format: Format, inputs: Inputs, batch_bytes: int | None, ordered: bool = False, one_host: bool = True
    ) -> None:
        """Pin each file, and inspect all of a few files or a few of many."""
        format, inputs = copy.copy(format), inputs.pinned()  # the format may learn from the files
        self._notices: Notices = {}
        format.inside = inputs.inside
        self.format, self.overhangs, self.size_is_known = format, format.overhangs, not inputs.pipes
        if ordered and (pair := inputs.misordered_pair()):
            self._notices["order"] = (
                f"{pair[0]} is read before {pair[1]}, because names are sorted as text. For another order, pass the "
                "paths as a list, or pad their numbers with zeros"
            )
        self._pipes, self.window, self.is_remote = inputs.pipes, inputs.window, bool(inputs.remote)
        self.first_input, self.unit, self.size_of = inputs.first, format.unit, format.size_of
        self._pipe_layouts: dict[int, Layout] = {}
        self._line_indexes: dict[int, LineIndex] = {}
        self._member_paths: dict[int, list[str]] = {}
        self._cancelled = False
        count, catalog = len(inputs.paths), None
        files = (path for index, path in enumerate(inputs.paths) if index not in inputs.pipes)
        chosen: Sequence[int] = range(count)
        if count > MANY_FILES or inputs.remote:
            from blockalloc.io.listing.catalog import Catalog

            catalog = Catalog(inputs)
            chosen = _worth_inspecting(catalog.sizes, inputs)
        self.parts = _Parts(count, catalog)
        self._wanted_block_bytes = choose_block_bytes(
            lambda: sum(catalog.sizes if catalog else (os.stat(inputs.location(path)).st_size for path in files)),
            batch_bytes,
        )
        self._inspect_all(chosen, inputs, one_host)
        self._conclude()
        if (lump := inputs.lump) and self._is_undivided(lump):
            self._notices["shard"] = (
                f"shard() cannot divide {lump}, which is compressed or must otherwise be read from its start: one "
                "shard has all of it, and others little or nothing. Save it as several files first, or as plain lines"
            )

    def gaps(self) -> list[Gap]:
        gaps: list[Gap] = []
        following = 0
        for index in sorted(self.parts.inspected):
            gaps.append(range(following, index))
            if (span := self._in_window(index)).start < span.stop:
                gaps.append(span)
            following = index + 1
        return list(filter(None, [*gaps, range(following, len(self.parts))]))

    def has_nothing_of(self, part: int) -> bool:
        """Whether it is a shard that only touches that file, whose records are all another's."""
        return (span := self._in_window(part)).start >= span.stop and span != self.whole(part)

    def cuts_a_file(self) -> bool:
        edges = {0, len(self.parts) - 1} if self.window else ()
        return any((span := self._in_window(index)).start < span.stop and span != self.whole(index) for index in edges)

    def total_bytes(self) -> int:
        return self.stored_bytes(self.gaps()) if self.window else super().total_bytes()

    def resume(self, stored: list[Span]) -> list[Gap]:
        """The gaps that a checkpoint's stand for. Its scan may have read a file as the other kind of part."""
        gaps: list[Gap] = []
        buffer = ReadBuffer(self._notices)
        for span in stored:
            if span.part not in self.parts.inspected:
                if span == self.whole(span.part):
                    joins = gaps and isinstance(gaps[-1], range) and gaps[-1].stop == span.part
                    gaps.append(range(gaps.pop().start if joins else span.part, span.part + 1))
                    continue
                file = self.parts.input(span.part).file
                assert file
                self._inspect(span.part, open_input(file), buffer)
            _, origin, end = self.whole(span.part)
            if (start := max(span.start, origin)) < (stop := min(span.stop, end)):
                gaps.append(Span(span.part, start, stop))
        self.format.close()
        self._conclude()
        return gaps

    def signature(self) -> dict[str, Any]:
        return {
            "format": self.format.options + (f", a shard with the window {self.window}" if self.window else ""),
            "inputs": [[self._short_name(file.path), file.size, file.mtime_ns, file.digest] for file in self.files()],
        }

    def functions(self) -> dict[str, Any]:
        return self.format.functions()

    def files(self) -> Iterator[InputFile]:
        """The inputs that are not pipes, each with its digest, which may mean opening it."""
        for index in range(len(self.parts)):
            if file := self.parts.input(index).file:
                yield file if file.digest is not None else file._replace(digest=pin_digest(file))

    def first_among(self, inodes: Container[tuple[int, int]]) -> tuple[int, int] | None:
        """The device and inode of an input, if one is among these."""
        ours = self.parts.catalog.inodes() if self.parts.catalog else (file.inode for file in self.files())
        return next((inode for inode in ours if inode in inodes), None)

    def sizes(self) -> Sequence[int]:
        return self.parts.catalog.sizes if self.parts.catalog else super().sizes()

    def identity(self) -> str:
        inspected = [(file and file.inode, part.block_bytes) for part, file, _ in self.parts.inspected.values()]
        found = (inspected, self.parts.catalog.checksum()) if self.parts.catalog else inspected
        return repr((found, self.window) if self.window else found)

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        reader = self._reader(part, buffer)
        if self.numbers_lines:
            reader.number_lines()
        return reader

    def request(self, buffer: ReadBuffer, span: Span) -> None:
        if (file := self.parts.input(span.part).file) and file.remote:
            buffer.stream.request(file.remote, *span)

    def empty_batch(self, part: int = 0) -> Batch[Any]:
        if (layout := self._pipe_layouts.get(part)) is None:
            with contextlib.closing(self._reader(part, ReadBuffer())) as reader:
                layout = reader.first_layout()
        return layout.empty_batch(self.parts[part].path)

    def locate(self, part: int, batch: Batch[Any], error: BaseException) -> Location:
        explain_misuse(error)
        span, (record, excerpt, line) = Span(part, batch.start, batch.stop), record_in_hand(batch)
        if record is None or _fault_at(error, record):
            return Location(span, record, excerpt, line, path=batch.path)
        if was_read_ahead(batch, error):
            return Location(span, path=batch.path)
        return Location(span, record, excerpt, line, certain=False, path=batch.path)

    def place(self, part: int, offset: int, path: str = "") -> tuple[str, int]:
        number, offset_there = member_at(offset)
        if not path and (file := self.parts.input(part).file):
            if offset >= IN_ARCHIVE:
                path = self._member_path(part, file, number)
            elif self.format.counts_members(file.path):
                path = self._member_path(part, file, offset)
        return path or self.parts[part].path, offset_there

    def describe(self, location: Location) -> str:
        (part, start, stop), path = location.span, location.path
        if not path or path == self.parts[part].path:
            return super().describe(location)
        stretch = f", {self.unit}s {member_at(start)[1]}-{member_at(stop)[1]}"
        return f"in {printable(path)}{stretch * (start >= IN_ARCHIVE)}"

    def annotate(self, error: BaseException, location: Location) -> None:
        span, record, excerpt, line, certain, traced, path = location
        if record is None:
            return error.add_note(self.describe(location))
        line = line or self.line_number(span.part, record, time.monotonic() + LINE_COUNT_SECONDS)
        path, offset = self.place(span.part, record, path)
        where = f"line {line} (byte {offset})" if line else f"the record ({self.unit} {offset})"
        if line and (fault := _fault_at(error, record)):
            fault._replace(line=line).attach_to(error)
        inside = f"in {printable(path)}" if traced else self.describe(location)
        error.add_note(f"{inside}, {'at' if certain else 'having read up to'} {where}: {shown(excerpt)}")

    def line_number(self, part: int, offset: int, deadline: float | None = None) -> int | None:
        _, file, layout = self.parts.input(part)
        if file is None or offset >= IN_ARCHIVE or self.unit != "byte":
            return None
        with contextlib.suppress(BlockallocError, OSError):
            reader = None if layout else self._reader(part, ReadBuffer())
            with contextlib.closing(reader.source if reader else open_input(file, verify=False)) as source:
                if (newline := getattr(reader.layout if reader else layout, "newline", None)) is None:
                    return None
                index = self._line_indexes.pop(part, None) or LineIndex(newline, source.size)
                self._line_indexes[part] = index
                if len(self._line_indexes) > _INDEXED_FILES:
                    del self._line_indexes[next(iter(self._line_indexes))]
                return index.line(source, offset, deadline)
        return None

    def notices(self) -> Notices:
        return self._notices

    def close(self) -> None:
        self.format.close()

    def cancel(self) -> None:
        self._cancelled = True

    def pack(self, batch: Batch[Any]) -> tuple[bytes, memoryview]:
        return self.format.pack(batch)

    def unpack(self, description: bytes, data: memoryview, notices: Notices) -> Batch[Any]:
        return self.format.unpack(description, data, notices)

    def prepasses(self, gaps: list[Gap]) -> Iterator[tuple[Span, Callable[[], Mapping[Any, Any]]]]:
        for index in sorted({gap.part for gap in gaps if isinstance(gap, Span)}):
            _, file, layout = self.parts.input(index)
            assert file
            yield from self.format.prepasses(index, file.for_other_hosts(), layout)

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        scan = copy.copy(self)
        scan.parts, scan._line_indexes = _Parts(len(self.parts), None), {}
        scan._member_paths = {}
        scan.format = self.format.excerpt([(span, self.parts.input(span.part).layout) for span in spans], prepassed)
        for index in {span.part for span in spans}:
            part, file, layout = self.parts.input(index)
            scan.parts.inspected[index] = Input(part, file and file.for_other_hosts(), layout)
        return scan

    def _short_name(self, path: str) -> str:
        inside = self.format.inside.get(path)
        return "/".join(path.split("/")[-2 - inside.pattern.count("/") :]) if inside else os.path.basename(path)

    def _member_path(self, part: int, file: InputFile, number: int) -> str:
        """It is looked up only behind an exchange, or after a resume."""
        from blockalloc.formats.archive.reader import member_paths

        if number >= len(paths := self._member_paths.get(part, [])):
            paths = self._member_paths[part] = member_paths(self.format, file, 2 * number + 1)
        return paths[number] if number < len(paths) else ""

    def _open_if_archive(self, buffer: ReadBuffer) -> None:
        """Raise ArchiveFound if the input's path goes on into it."""
        if (name := buffer.source.name) in self.format.inside and not self.format.counts_members(name):
            if not self.format.opens_archives:
                raise FormatError(f"{self.format.options} cannot read {name}, which is in an archive; unpack it first")
            open_content(buffer, whole=True)
            raise ArchiveFound

    def _in_window(self, index: int) -> Span:
        part, whole = self.parts[index], self.whole(index)
        if self.window is None:
            return whole
        start, stop = self.window[0] * (index == 0), self.window[1] if index == len(self.parts) - 1 else part.size
        return Span(index, *part.within(start, stop))

    def _is_undivided(self, path: str) -> bool:
        if self.format.is_columnar or has_archive_suffix(path):
            return has_archive_suffix(path)
        inspected = (found.part for found in self.parts.inspected.values())
        return bool(codec_for_name(path)) or any(part.path == path and not part.block_bytes for part in inspected)

    def _inspect_all(self, chosen: Sequence[int], inputs: Inputs, one_host: bool) -> None:
        buffer, remote = ReadBuffer(self._notices), inputs.pin_remote()
        opened = {index: open_input(remote[path]) for index in chosen if (path := inputs.paths[index]) in remote}
        for source in opened.values():
            source.advise(0, 1)  # so that their first bytes come side by side
        for index in chosen:
            path = inputs.paths[index]
            if index in inputs.pipes:
                inputs.pipes[index].check_unread()
                self.format.check_pipe(path)
                self.parts.inspected[index] = Input(PipePart(path), None)
                continue
            self._inspect(index, opened.pop(index, None) or OpenFile.pin(path, inputs.location(path)), buffer)
            is_edge = self.window and index in (0, len(inputs.paths) - 1)
            if path in remote and self.format.looks_back and one_host and not is_edge:
                del self.parts.inspected[index]  # one reader fetches it once, where many would each look back

    def _inspect(self, index: int, opened: Any, buffer: ReadBuffer) -> None:
        with contextlib.closing(opened):
            buffer.attach(opened)
            try:
                self._open_if_archive(buffer)
                part, layout = self.format.inspect(buffer, self._wanted_block_bytes)
            except ArchiveFound:
                part = None
            if part is None:
                from blockalloc.formats.archive.reader import inspect_archive

                part, layout = inspect_archive(self.format, buffer, opened), None
        self.parts.inspected[index] = Input(part, opened.file, layout)

    def _conclude(self) -> None:
        layouts = {index: (part, layout) for index, (part, _, layout) in self.parts.inspected.items()}
        seekable = [part for part, _ in layouts.values() if not isinstance(part, SequentialPart)]
        self.block_bytes = max((part.block_bytes for part in seekable), default=BLOCK_BYTES)
        self.looks_back = self.format.looks_back and bool(seekable)
        self.look_back_bytes = SEGMENT_BYTES if self.looks_back else 1
        self.queues_batches = len(seekable) < len(self.parts)
        self.format = self.format.for_scan(layouts)

    def _reader(self, index: int, buffer: ReadBuffer) -> Reader:
        part, file, layout = self.parts.input(index)
        buffer.attach(open_input(file, buffer) if file else self._pipes[index].open(lambda: self._cancelled))
        try:
            reader = self._reader_of_file_or_archive(buffer, layout, part, index)
            if not file:
                self._pipe_layouts[index] = reader.first_layout()
        except BaseException:
            buffer.source.close()
            raise
        return reader

    def _reader_of_file_or_archive(self, buffer: ReadBuffer, layout: Any, part: Part, index: int) -> Reader:
        stored = buffer.source
        with contextlib.suppress(ArchiveFound):
            self._open_if_archive(buffer)
            return self.format.reader(buffer, layout, part, index)
        from blockalloc.formats.archive.reader import ArchiveReader

        return ArchiveReader(self.format, buffer, stored, part, index)


def _fault_at(error: BaseException, record: int) -> Fault | None:
    return fault if (fault := fault_of(error)) and fault.offset == record else None


def _worth_inspecting(sizes: Sequence[int], inputs: Inputs) -> list[int]:
    """Which of many inputs to inspect. An object costs a request, and a compressed one could not be divided anyway."""
    large, paths, remote = max(_LARGE_BYTES, sum(sizes) * _LARGE_SHARE), inputs.paths, inputs.remote
    found = [index for index, size in enumerate(sizes) if size >= large] if max(sizes) >= large else []
    found += range(min(_FIRST_FILES, len(sizes)))
    found = [index for index in found if not (paths[index] in remote and codec_for_name(paths[index]))]
    return sorted({0, *found, *inputs.pipes, *([len(sizes) - 1] if inputs.window else [])})
