"""Very many whole files. Neighbours share a part, since one for each would cost several times as much as reading it."""

import contextlib
import copy
import itertools
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from blockalloc.core.spans import Gap, Span
from blockalloc.formats.archive.files import FilesFormat, Item, check_size
from blockalloc.formats.base import Format
from blockalloc.formats.filescan import FileScan, Input
from blockalloc.formats.items import ItemReader
from blockalloc.io.archives.member import pieces_of
from blockalloc.io.archivesigns import has_archive_suffix
from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.local import InputFile
from blockalloc.io.opening import open_input
from blockalloc.io.parts import SequentialPart
from blockalloc.io.readers import Reader

_FILE_BYTES = 512  # what opening a file counts as
_GROUP_BYTES = 1 << 20
_LEAST_GROUPS, _MOST_GROUPS = 256, 4096
_REQUESTS, _REQUEST_BYTES = 16, 4 << 20  # in flight for one worker; of an object that is fetched at once


class LooseFileScan(FileScan):
    """A group of files is the part of its first, and the parts of the others are empty."""

    format: FilesFormat

    def __init__(self, format: Format, inputs: Inputs, *arguments: Any) -> None:
        super().__init__(format, inputs, *arguments)
        self._groups: dict[int, int] = {}  # how many files each has
        self._excerpted: dict[int, list[InputFile]] = {}
        for group in _groups(self, inputs) if self.parts.catalog else ():
            part, file, _ = self.parts.input(group.start)
            size = sum(self.sizes()[group.start : group.stop])
            self._groups[group.start] = len(group)
            self.parts.inspected[group.start] = Input(SequentialPart(part.path, size), file)

    def gaps(self) -> list[Gap]:
        def own(gap: Gap) -> Gap:
            return gap[self._groups.get(gap.start - 1, 1) - 1 :] if isinstance(gap, range) else gap

        return list(filter(None, map(own, super().gaps())))

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        if part not in self._groups:
            return super().open(part, buffer)
        group = _Group(self.parts[part].path, lambda skip: self._items(part, skip))
        return ItemReader(self.format, ByteSource(), group, self.parts[part], buffer.notices)

    def place(self, part: int, offset: int, path: str = "") -> tuple[str, int]:
        if part not in self._groups:
            return super().place(part, offset, path)
        return path or next(self._files(part, offset)).path, 0

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        scan, parts = copy.copy(super().excerpt(spans, prepassed)), {span.part for span in spans} & self._groups.keys()
        scan._groups = {part: self._groups[part] for part in parts}
        scan._excerpted = {part: [file.for_other_hosts() for file in self._files(part, 0)] for part in parts}
        return scan

    def _files(self, part: int, skip: int) -> Iterator[InputFile]:
        if self.parts.catalog is None:
            return iter(self._excerpted[part][skip:])
        return map(self.parts.catalog.file, range(part + skip, part + self._groups[part]))

    def _items(self, part: int, skip: int) -> Iterator[Item]:
        if (catalog := self.parts.catalog) is None or self.is_remote:
            return _fetched(self._files(part, skip))
        return catalog.read(range(part + skip, part + self._groups[part]), lambda file: _arrived(file, None))


def _groups(scan: FileScan, inputs: Inputs) -> Iterator[range]:
    count, ends = len(inputs.paths), array("q", itertools.accumulate(map(_FILE_BYTES.__add__, scan.sizes()), initial=0))
    most, first = max(ends[-1] // _MOST_GROUPS, min(_GROUP_BYTES, ends[-1] // _LEAST_GROUPS)), 0
    archives = (n for n, path in enumerate(inputs.paths) if has_archive_suffix(path) or path in inputs.inside)
    for apart in sorted({*scan.parts.inspected, *archives, count}):
        while first < apart:
            group = range(first, first := bisect_left(ends, ends[first] + most, first + 1, apart))
            if len(group) > 1:
                yield group
        first = apart + 1


def _fetched(files: Iterator[InputFile]) -> Iterator[Item]:
    requested = deque[tuple[InputFile, Any]]()
    for file in files:
        is_small = file.remote is not None and 0 < file.size <= _REQUEST_BYTES
        requested.append((file, file.remote.fetch(0, file.size) if is_small else None))
        if len(requested) == _REQUESTS:
            yield _arrived(*requested.popleft())
    while requested:
        yield _arrived(*requested.popleft())


class _Group:
    def __init__(self, name: str, items: Callable[[int], Iterator[Item]]) -> None:
        self.name, self._items, self._read_bytes = name, items, 0

    def read(self, skip: int) -> Iterator[Item]:
        for item in self._items(skip):
            self._read_bytes += len(item[1])
            yield item

    def progress(self) -> int:
        return self._read_bytes

    def use_threads(self, threads: int) -> None:
        pass

    def close(self) -> None:
        pass


def _arrived(file: InputFile, request: Any) -> Item:
    if request is not None:
        from blockalloc.io.remote.requests import wait

        return file.path, bytes(wait(request))
    check_size(file.path, file.size)
    with contextlib.closing(open_input(file)) as source:  # which judges what has changed, and names it
        return file.path, b"".join(pieces_of(source))
