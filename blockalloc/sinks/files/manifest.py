"""Which file each piece goes to, and where in it."""

import operator
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from blockalloc.core.errors import BlockallocError
from blockalloc.formats.writer import BYTE_ORDER_MARK, HeaderPolicy
from blockalloc.io.codecs import named_codec
from blockalloc.io.codecs.members import decode_members
from blockalloc.io.staging.folder import Staging
from blockalloc.io.staging.spool import Spools
from blockalloc.sinks.files.packer import Packed, compressor

MAX_FILES = 100_000  # beyond one for each input


@dataclass(slots=True)
class OutputFile:
    """One staged file. A checkpoint stores its fields, in order."""

    number: int  # in the staging folder
    part: int  # 0 unless each input has its own output
    key: str
    shard: int
    heading: Any
    length: int = 0
    records: int = 0
    pieces: int = 0
    begins: int = 0  # these two count its key's uncompressed bytes, through all its shards
    ends: int = 0

    def fields(self) -> tuple[Any, ...]:
        return _FIELDS_OF(self)


_FIELDS_OF = operator.attrgetter(*OutputFile.__slots__)


class OutputManifest:
    """The caller's account of the output files. After an exception, it must not be used again."""

    def __init__(
        self,
        staging: Staging,
        spools: Spools,
        files: list[OutputFile],
        headers: HeaderPolicy,
        codec: str | None = None,
        shard_bytes: int | None = None,
        most_files: int = 1 << 62,
        first_number: int = 0,
    ) -> None:
        self.files = files
        self._staging = staging
        self._spools = spools
        self._headers = headers
        self._codec = codec
        self._compress: Callable[[bytes], bytes] = compressor(codec)
        self._shard_bytes = shard_bytes or 1 << 62
        self._most_files, self._first_number = most_files, first_number
        self._open: dict[int, dict[str, OutputFile]] = {}
        self._unsynced: set[int] = set()
        self._failure: OSError | None = None
        for file in files:
            self._open.setdefault(file.part, {})[file.key] = file

    def commit(self, part: int, packed: Packed) -> None:
        files, shard_bytes, table = self._open.setdefault(part, {}), self._shard_bytes, list[int]()
        stored, at = None, 0
        for key, heading, records, size, length, marked in zip(*packed[:-1], strict=True):
            file = files.get(key)
            # By where the piece ends, so that the number of shards does not depend on how batches were cut.
            if file is None or (file.ends + size - 1) // shard_bytes > (file.ends - 1) // shard_bytes >= 0:
                file = self._add(part, key, heading, file)
                if marked and self._headers.guards_mark:
                    self.append(file, BYTE_ORDER_MARK)
            if heading == file.heading:
                table += file.number, file.length, length
                file.length += length
            else:
                stored = stored or self._spools.read(packed.data, packed.lengths)
                data = _decompress(self._codec, stored[at : at + length])
                self.append(file, self._headers.recode(data, heading, file.heading))
                table += -1, 0, length
            file.records += records
            file.pieces += 1
            file.ends += size
            at += length
        self._unsynced.update(table[::3])
        self._spools.write(array("q", table), packed.data)

    def latest(self, part: int, key: str) -> OutputFile:
        return self._open[part][key]

    def park(self, packed: Packed) -> tuple[Any, ...]:
        """Its fields, with the bytes in place of where they are spooled."""
        return *packed[:-1], self._spools.read(packed.data, packed.lengths)

    def has_output(self, part: int) -> bool:
        return bool(self._open.get(part))

    def add_empty(self, part: int, heading: Any) -> None:
        if not (file := self._add(part, "", heading, None)).length:
            self.append(file, b"")  # which a codec makes a valid member of

    def end_files(self) -> None:
        for file in self.files:
            if bottom := self._headers.bottom(file.ends - file.begins):
                self.append(file, bottom)

    def sync(self) -> None:
        if self._failure:
            raise self._failure
        try:
            self._spools.settle()
            if self._spools.is_durable:
                self._staging.sync(self._unsynced - {-1})
        except OSError as error:
            self._failure = error  # the kernel tells of a failed writeback only once
            raise
        self._unsynced.clear()

    def _add(self, part: int, key: str, heading: Any, previous: OutputFile | None) -> OutputFile:
        if len(self.files) >= self._most_files:
            raise BlockallocError(
                f"the output would be over {self._most_files:,} files, which is the limit. Have `by` return fewer "
                "keys, such as a checksum modulo 1000, or raise `shard_bytes`; aggregate() takes any number of keys"
            )
        number = self.files[-1].number + 1 if self.files else self._first_number
        file = OutputFile(number, part, key, 0, previous.heading if previous else self._headers.first(heading))
        if previous:
            file.shard, file.begins, file.ends = previous.shard + 1, previous.ends, previous.ends
        top = self._headers.top(file.heading)
        self._staging.create(number, stored := self._compress(top) if top else b"")
        file.length = len(stored)
        self.files.append(file)
        self._open.setdefault(part, {})[key] = file
        self._unsynced.add(number)
        return file

    def append(self, file: OutputFile, data: bytes) -> None:
        stored = self._compress(data)
        self._spools.write(array("q", [file.number, file.length, len(stored)]), stored)
        file.length += len(stored)
        self._unsynced.add(file.number)


def _decompress(codec: str | None, stored: bytes) -> bytes:
    if codec is None:
        return stored
    return b"".join(decode_members(named_codec(codec), [stored], "a piece of output", 1 << 24))
