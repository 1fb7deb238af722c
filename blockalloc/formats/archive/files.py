"""Whole files, and the members of archives, as records."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, final

from blockalloc.core.errors import FormatError
from blockalloc.formats.archive.reader import open_archive, part_for
from blockalloc.formats.items import ItemFormat
from blockalloc.formats.text.cursor import RECORD_LIMIT
from blockalloc.io.archives.archive import Archive
from blockalloc.io.archives.member import Member
from blockalloc.io.archivesigns import has_archive_suffix, is_archive, is_zip
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.opening import first_bytes, open_content
from blockalloc.io.parts import Part, SequentialPart
from blockalloc.io.streams import Stream
from blockalloc.io.window import Window

Item = tuple[str, bytes]

_RUN_BYTES, _RUN_FILES = 32 << 10, 64


@final
@dataclasses.dataclass(slots=True, repr=False)
class File:
    """A file, or a member of an archive."""

    path: str
    """A member's is its archive's, and then its name."""
    data: bytes
    """Its bytes as they are stored: a .gz is not decoded."""

    def __repr__(self) -> str:
        return f"<File {self.path!r}, {len(self.data)} bytes>"


class FilesFormat(ItemFormat):
    options, fallible, opens_archives, reads_whole_files = "files()", False, False, True

    @staticmethod
    def weigh(item: Any) -> int:
        return len(item[0]) + len(item[1])

    def counts_members(self, path: str) -> bool:
        return path in self.inside or has_archive_suffix(path)

    def open(self, buffer: ReadBuffer) -> Stream:
        stored = buffer.source
        if self.counts_members(stored.name):
            open_content(buffer, whole=True)
        elif not (stored.live and stored.name.startswith(("<", "/dev/")) and _pipes_an_archive(buffer)):
            check_size(stored.name, stored.size)
            return Window(buffer)
        return open_archive(self, buffer, stored)

    def inspect(self, buffer: ReadBuffer, block_bytes: int) -> tuple[Part, None]:
        stored = buffer.source
        if not self.counts_members(stored.name):
            check_size(stored.name, stored.size)
        elif is_zip(first_bytes(buffer)) and not stored.file.remote:  # type: ignore[attr-defined]
            return part_for(open_archive(self, buffer, stored), stored, counts_members=True), None
        return SequentialPart(stored.name, stored.size), None

    def runs(self, stream: Any, skip: int) -> Iterator[list[Item]]:
        if isinstance(stream, Archive):
            return in_runs(
                (member.path, read_member(member)) for member in itertools.islice(stream.members(), skip, None)
            )
        if isinstance(stream, Window):
            return ([(stream.name, _read_whole(stream))] for _ in range(skip, 1))
        return in_runs(stream.read(skip))

    def parse_all(self, items: list[Item]) -> list[File]:
        return list(itertools.starmap(File, items))

    def data_of(self, item: Item) -> bytes:
        return item[1]

    def path_of(self, item: Item) -> str:
        return item[0]


def in_runs(items: Iterator[Item]) -> Iterator[list[Item]]:
    run, size = [], 0
    try:
        for item in items:
            run.append(item)
            if (size := size + len(item[1])) >= _RUN_BYTES or len(run) == _RUN_FILES:
                yield run
                run, size = [], 0
    except Exception:
        yield run  # what came before is sound
        raise
    yield run


def read_member(member: Member) -> bytes:
    check_size(member.path, member.size)
    return member.read()


def check_size(path: str, size: int) -> None:
    if size > RECORD_LIMIT:
        raise FormatError(
            f"{path} exceeds the record limit of {RECORD_LIMIT} bytes; leave it out with a glob, or read it in pieces "
            "with lines() or blocks()"
        )


def _read_whole(window: Window) -> bytes:
    check_size(window.name, len(data := window.copy(0, RECORD_LIMIT + 1)))
    return data


def _pipes_an_archive(buffer: ReadBuffer) -> bool:
    """A pipe has no suffix to go by. The buffer is left at its content only if that is an archive."""
    stored = buffer.source
    open_content(buffer, whole=True)
    if is_archive(stored.name, first_bytes(buffer, whole_block=True)):
        return True
    buffer.attach(stored)
    return False
