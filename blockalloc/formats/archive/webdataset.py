"""WebDataset: a tar file in which neighbouring members with one stem are a sample."""

import itertools
import re
import tarfile
from collections.abc import Iterator, Mapping
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.formats.archive.files import check_size
from blockalloc.formats.archive.reader import open_archive
from blockalloc.formats.batch import Batch
from blockalloc.formats.items import ItemFormat, MalformedItem
from blockalloc.formats.pieces import Encoder, partition
from blockalloc.formats.writer import NO_RETURN, HeaderPolicy, SaveOptions, Writer, utf8
from blockalloc.io.archives.archive import Archive
from blockalloc.io.archives.member import Member, path_in
from blockalloc.io.archives.selection import Selection
from blockalloc.io.archives.tar import RECORD_BYTES
from blockalloc.io.archivesigns import TAR_BLOCK, Inside, is_zip
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.opening import first_bytes, open_content

KEY = "__key__"

Sample = tuple[int, str, dict[str, Any], str | None]  # its size, its first member's path, itself, a repeated extension
_Named = tuple[tuple[str, str], str, Member]  # its shard and key, its extension, itself

_ADDED_BY_READERS = (KEY, "__url__", "__local_path__")  # the webdataset library adds all three to each sample
_REMEMBERED_KEYS = 1 << 18
_MTIME = 946_684_800  # fixed, so that a shard is the same on every run; GNU tar warns of 0


class WebDatasetFormat(ItemFormat):
    options, structured, opens_archives = "webdataset()", True, False

    @staticmethod
    def weigh(item: Any) -> int:
        return int(item[0])

    def open(self, buffer: ReadBuffer) -> Archive:
        stored = buffer.source
        open_content(buffer, whole=True)
        return open_archive(self, buffer, stored)

    def nested_depth(self, buffer: ReadBuffer, inside: Inside | None) -> int:
        """A shard's members are fields, whatever their names; but shards may come in a zip."""
        return int(inside is not None or is_zip(first_bytes(buffer)))

    def counts_members(self, path: str) -> bool:
        return True

    def member_paths(self, archive: Archive) -> Iterator[str]:
        return (next(members)[2].path for _, members in _samples(archive))

    def runs(self, stream: Archive, skip: int) -> Iterator[list[Sample]]:
        seen = set[int]()
        for number, ((archive, key), members) in enumerate(_samples(stream)):
            if (digest := hash((archive, key))) in seen:
                stream.notices.setdefault(
                    "split sample",
                    f"{archive} has members of {key!r} that lie apart, and so are read as several samples; make "
                    "the archive with `tar --sort=name`",
                )
            elif len(seen) < _REMEMBERED_KEYS:
                seen.add(digest)
            if number >= skip:
                yield [_sample(key, members)]

    def parse(self, item: Sample) -> dict[str, Any]:
        _, _, sample, repeated = item
        if repeated is not None:
            remedy = ". Give each sample a key of its own, or set it aside with `on_error`"
            raise MalformedItem(f"has two members for {sample[KEY]!r} with the extension {repeated!r}", remedy)
        return sample.copy()

    def data_of(self, item: Sample) -> bytes:
        return str(item[2][KEY]).encode(errors="surrogateescape")

    def path_of(self, item: Sample) -> str:
        return item[1]


def _split_name(name: str) -> tuple[str, str]:
    """A member's key and extension. The key ends at the first dot of the last name."""
    dot = name.find(".", name.rfind("/") + 1)
    return (name, "") if dot < 0 else (name[:dot], name[dot + 1 :].lower())


def _samples(archive: Archive) -> Iterator[tuple[tuple[str, str], Iterator[_Named]]]:
    return itertools.groupby(_named(archive), lambda named: named[0])


def _named(archive: Archive) -> Iterator[_Named]:
    for member in archive.members():
        key, extension = _split_name(member.name)
        if extension:
            yield (member.path.removesuffix(path_in("", member.name)), key), extension, member
        else:
            complaint = f"{member.path} has no extension, so it is in no sample; read such members with files()"
            archive.notices.setdefault("no extension", complaint)


def _sample(key: str, members: Iterator[_Named]) -> Sample:
    sample: dict[str, Any] = {KEY: key}
    size, path, repeated = len(key), "", None
    for _, extension, member in members:
        size, path = size + member.size, path or member.path
        check_size(path, size)
        repeated = extension if extension in sample else repeated
        sample.setdefault(extension, member.read())
    return size, path, sample, repeated


class WebDatasetWriter(Writer):
    """Each sample is a piece, so that shards end at the same ones on every run. Its heading is its key."""

    has_samples = True

    def __init__(self, options: SaveOptions) -> None:
        super().__init__(options)
        self.copies = False

    def pieces(self, records: Any, read: Batch[Any], by: Any, names: Any, limit: int) -> list[Any]:
        return partition(records, _SampleEncoder(), by, names, 1)

    def header_policy(self) -> HeaderPolicy:
        return _TarEnding()


class _TarEnding(HeaderPolicy):
    def bottom(self, size: int) -> bytes:
        return bytes(2 * TAR_BLOCK + -(size + 2 * TAR_BLOCK) % RECORD_BYTES)


class _SampleEncoder(Encoder):
    def __init__(self) -> None:
        self._selection = Selection(None, structured=False)

    def begin(self, record: Any) -> str:
        if not (isinstance(record, Mapping) and isinstance(key := record.get(KEY), str)):
            remedy = NO_RETURN if record is None else "Give a dict with a str as its '__key__', and bytes by extension"
            raise TypeError(f"save() cannot write {record!r:.80} as a WebDataset sample. {remedy}")
        if all(name in _ADDED_BY_READERS for name in record):
            raise FormatError(f"save() cannot write the sample {key!r:.200}, which has only a key; filter it out")
        return str.__str__(key)

    def encode(self, record: Any, heading: str) -> bytes:
        blocks: list[bytes] = []
        for extension, value in record.items():
            if extension not in _ADDED_BY_READERS:
                member = tarfile.TarInfo(self._name(heading, extension))
                data = _as_bytes(member.name, value)
                member.size, member.mtime = len(data), _MTIME
                blocks += member.tobuf(tarfile.PAX_FORMAT, "utf-8"), data, bytes(-len(data) % TAR_BLOCK)
        return b"".join(blocks)

    def _name(self, key: str, extension: object) -> str:
        name = f"{key}.{extension}"
        if _split_name(name) != (key, extension) or not extension:
            cause = "a key's last name may have no dot, and an extension must be a str in lower case with no slash"
        elif name.startswith("/") or ".." in name.split("/") or "\0" in name:
            cause = "a name may not begin with a slash, or hold `..` or NUL"
        elif not self._selection.wants(name) or re.match(r"__[^/]*__(/|\Z)", name):
            cause = "hidden files, and names such as __meta__, are not read"
        else:
            utf8(name, "surrogateescape")
            return name
        raise FormatError(
            f"save() cannot write the member {name!r:.200} for the key {key!r:.200}, since it would not read back: "
            f"{cause}. Change it first"
        )


def _as_bytes(name: str, value: object) -> bytes:
    if isinstance(value, str):
        return utf8(value, "strict")
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise TypeError(
        f"save() cannot write {type(value).__name__} as the member {name!r:.200}; encode it as bytes or str first, as "
        "json.dumps() and str() do"
    )
