"""Which file each piece goes to, and where in it."""

import operator
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from blockalloc.core.errors import BlockallocError
from blockalloc.formats.writer import BYTE_ORDER_MARK, HeaderPolicy
from blockalloc.io.staging.base import Staging
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.base import RunStage
from blockalloc.sinks.files.contents import Contents
from blockalloc.sinks.files.packer import Packed, compressor, decompressed

if TYPE_CHECKING:
    from blockalloc.sinks.files.contents.assembly import Convert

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

    @property
    def size(self) -> int:
        """Of its pieces, before compression."""
        return self.ends - self.begins

    def fields(self) -> tuple[Any, ...]:
        return _FIELDS_OF(self)


_FIELDS_OF = operator.attrgetter(*OutputFile.__slots__)


class OutputManifest:
    """The caller's account of the output files. After an exception, it must not be used again."""

    def __init__(
        self,
        open_contents: Callable[[dict[int, int]], Contents],
        files: list[OutputFile],
        headers: HeaderPolicy,
        codec: str | None = None,
        shard_bytes: int | None = None,
        most_files: int = 1 << 62,
        first_number: int = 0,
    ) -> None:
        """`open_contents` is given the lengths of the `files`, by their numbers."""
        self.files = files
        self.contents = open_contents({file.number: file.length for file in files})
        self._headers = headers
        self._codec = codec
        self._compress: Callable[[bytes], bytes] = compressor(codec)
        self._shard_bytes = shard_bytes or 1 << 62
        self._most_files, self._first_number = most_files, first_number
        self._open: dict[int, dict[str, OutputFile]] = {}
        for file in files:
            self._open.setdefault(file.part, {})[file.key] = file

    def commit(self, part: int, packed: Packed) -> None:
        files, shard_bytes, table = self._open.setdefault(part, {}), self._shard_bytes, list[int]()
        stored, at, ended = None, 0, list[OutputFile]()
        for key, heading, records, size, length, marked in zip(*packed[:-1], strict=True):
            file = files.get(key)
            # By where the piece ends, so that the number of shards does not depend on how batches were cut.
            if file is None or (file.ends + size - 1) // shard_bytes > (file.ends - 1) // shard_bytes >= 0:
                ended += [file] if file else []
                file = self._add(part, key, heading, file)
                if marked and self._headers.guards_mark:
                    self.append(file, BYTE_ORDER_MARK)
            if heading == file.heading:
                table += file.number, file.length, length
                file.length += length
            else:
                stored = stored or self.contents.read(packed.data, packed.lengths)
                data = decompressed(self._codec, [stored[at : at + length]])
                self.append(file, self._headers.recode(data, heading, file.heading))
                table += -1, 0, length
            file.records += records
            file.pieces += 1
            file.ends += size
            at += length
        self.contents.write(array("q", table), packed.data)
        for file in ended:
            self._add_bottom(file)
            self.contents.end(file.number)

    def numbered(self, number: int) -> OutputFile:
        return self.files[number - self.files[0].number]

    def latest(self, part: int, key: str) -> OutputFile:
        return self._open[part][key]

    def park(self, packed: Packed) -> tuple[Any, ...]:
        return *packed[:-1], self.contents.park(packed.data, packed.lengths)

    def has_output(self, part: int) -> bool:
        return bool(self._open.get(part))

    def add_empty(self, part: int, heading: Any) -> None:
        if not (file := self._add(part, "", heading, None)).length:
            self.append(file, b"")  # which a codec makes a valid member of

    def end_files(self) -> None:
        """End each output's last file. The others ended when their successors began."""
        for files in self._open.values():
            for file in files.values():
                self._add_bottom(file)

    def snapshot(self) -> dict[str, Any]:
        return self.contents.snapshot() | {"files": [file.fields() for file in self.files]}

    def finish(
        self,
        run: RunStage,
        staging: Staging,
        settings: Settings,
        names: list[str],
        converter: "Callable[[OutputFile], Convert | None]" = lambda file: None,
    ) -> None:
        """Give each file the number and the length of its final form. The old bytes stay, for a checkpoint."""
        contents, chosen = self.contents, []
        contents.sync()
        contents.close()
        for file, name in sorted(zip(self.files, names, strict=True), key=lambda pair: pair[0].key):
            draft = contents.draft_of(file.number)
            if (convert := None if draft else converter(file)) or not contents.is_in_place:
                chosen.append((file, (name, contents.stretches(file.number, file.length), draft, convert, file.size)))
        if chosen:
            from blockalloc.sinks.files.contents.assembly import Unfinished, assemble

            drafts = assemble(run, staging, settings, [Unfinished(*fields) for _, fields in chosen])
            for (file, _), draft in zip(chosen, drafts, strict=True):
                file.number, file.length = draft.number, draft.length

    def _add_bottom(self, file: OutputFile) -> None:
        if bottom := self._headers.bottom(file.size):
            self.append(file, bottom)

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
        file.length = len(stored := self._compress(top) if top else b"")
        self.files.append(file)
        self.contents.create(number, key, stored)
        self._open.setdefault(part, {})[key] = file
        return file

    def append(self, file: OutputFile, data: bytes) -> None:
        stored = self._compress(data)
        self.contents.write(array("q", [file.number, file.length, len(stored)]), stored)
        file.length += len(stored)
