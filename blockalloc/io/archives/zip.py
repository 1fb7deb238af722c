"""The regular files of a zip archive. zipfile reads its directory, and our codecs its members."""

import io
import itertools
import stat
import struct
import zipfile
import zlib
from collections.abc import Generator, Iterator
from typing import IO

from blockalloc.core.errors import BlockallocError, FormatError
from blockalloc.io.archives.member import Member
from blockalloc.io.buffer import ByteSource
from blockalloc.io.codecs import bare, named_codec
from blockalloc.io.codecs.decoded import StreamFilter
from blockalloc.io.codecs.decoder import Output
from blockalloc.io.codecs.members import Feed, decode_member, read_stored
from blockalloc.io.window import SourceFile

try:
    from isal.isal_zlib import crc32
except ImportError:  # it is built for x86-64 and Arm64 only
    from zlib import crc32

# The numbers are those of PKWARE's APPNOTE.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _LZMA_HAS_END_MARK, _UTF8 = 1, 2, 1 << 11
_STORED, _LZMA = 0, 14
_BARE = {8: bare.DEFLATE, 9: bare.DEFLATE64, _LZMA: bare.LZMA}
_NAMED = {12: "bz2", 93: "zstd", 95: "xz"}
_UNICODE_PATH = 0x7075
_UNIX = 3
_DOCUMENTS = ("[Content_Types].xml", "mimetype")  # of Office and OpenDocument files
_STEP_BYTES = 256 << 10


class ZipMember(Member):
    __slots__ = ("crc", "flags", "method", "offset", "stored_size", "zip")

    def __init__(self, zip: "Zip", info: zipfile.ZipInfo) -> None:
        self.zip, self.name, self.size, self.crc = zip, _name_of(info), info.file_size, info.CRC
        self.flags, self.method = info.flag_bits, info.compress_type
        self.offset, self.stored_size = info.header_offset, info.compress_size

    def open(self) -> ByteSource:
        if self.flags & _ENCRYPTED:
            raise FormatError(f"{self.path} is encrypted with a password; unpack it first, with `unzip` or `7z x`")
        if not (self.method == _STORED or self.method in _BARE or self.method in _NAMED):
            raise FormatError(f"{self.path} is compressed by zip's method {self.method}; unpack it first, with `7z x`")
        return _Contents(self)

    def pieces(self) -> Iterator[bytes]:
        """Its bytes, which may not be trusted until they have all come."""
        source = self.zip.source
        header = source.read(self.offset, _LOCAL_HEADER.size) if 0 <= self.offset < source.size else b""
        if len(header) < _LOCAL_HEADER.size or header[:4] != b"PK\x03\x04":
            raise self.damaged("it does not begin where the directory says")
        start = self.offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header)[1:])
        stop = start + self.stored_size
        if self.method == _STORED or not self.stored_size:
            return self._counted(start, stop)  # type: ignore[return-value]
        front = b""
        if self.method == _LZMA:  # its header becomes that of a .lzma file
            size = -1 if self.flags & _LZMA_HAS_END_MARK else self.size
            front, start = bytes(source.read(start + 4, 5)) + (size % 2**64).to_bytes(8, "little"), start + 9
        feed = Feed(itertools.chain([front] * bool(front), self._counted(start, stop)))
        codec = _BARE.get(self.method) or named_codec(_NAMED[self.method])
        return filter(None, decode_member(codec, feed, self.path, _STEP_BYTES))

    def damaged(self, cause: str) -> FormatError:
        return FormatError(f"{self.path} is damaged: {cause}; fetch the archive again")

    def _counted(self, start: int, stop: int) -> Iterator[memoryview]:
        for piece in filter(None, read_stored(self.zip.source, start, stop)):
            self.zip.offset = start = start + len(piece)
            yield piece


class _Contents(StreamFilter):
    def __init__(self, member: ZipMember) -> None:
        super().__init__(ByteSource())
        self.name, self._member = member.path, member

    def _start(self, wanted: int) -> Generator[Output, None, None]:
        member, offset, crc = self._member, 0, 0
        for piece in member.pieces():
            if (offset := offset + len(piece)) > member.size:
                raise member.damaged(f"it is longer than the {member.size} bytes that the directory says")
            crc = crc32(piece, crc)
            if offset == member.size and crc != member.crc:
                break
            yield offset - len(piece), piece
        if (offset, crc) != (member.size, member.crc):
            raise member.damaged("its CRC is wrong" if offset == member.size else "it is shorter than it should be")


class Zip:
    def __init__(self, source: ByteSource, name: str) -> None:
        self.source, self.offset = source, 0
        try:
            with zipfile.ZipFile(file := io.BufferedReader(SourceFile(source))) as archive:
                infos, (stated, start) = archive.infolist(), _stated_directory(file)
                if start != archive.start_dir and bytes(source.read(0, 4)) == b"PK\x03\x04":
                    raise zipfile.BadZipFile("it is that of another zip, which is inside it or was joined to it")
                if len(infos) != stated and len(infos) % 2**16 != stated:
                    raise zipfile.BadZipFile(f"it lists {len(infos)} of its {stated} members")
        except BlockallocError:
            raise
        except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error, OverflowError) as error:
            cause = "has no directory at its end" if "not a zip" in str(error) else f"has a bad directory ({error})"
            raise FormatError(
                f"{name} {cause}, so it is a truncated or damaged zip archive, or one of several parts; fetch it again"
            ) from None
        self.is_document = any(info.filename in _DOCUMENTS for info in infos)
        self._members = [ZipMember(self, info) for info in infos if _is_regular(info)]

    def members(self) -> Iterator[ZipMember]:
        return iter(self._members)

    def progress(self) -> int:
        return self.offset

    def close(self) -> None:
        pass


def _stated_directory(file: IO[bytes]) -> tuple[int, int]:
    """Its number of entries and its offset. zipfile quietly takes fewer, and whatever directory comes last."""
    record = zipfile._EndRecData(file)  # type: ignore[attr-defined]
    return record[zipfile._ECD_ENTRIES_TOTAL], record[zipfile._ECD_OFFSET]  # type: ignore[attr-defined]


def _is_regular(info: zipfile.ZipInfo) -> bool:
    mode = info.external_attr >> 16 if info.create_system == _UNIX else 0
    is_folder = stat.S_ISDIR(mode) or info.filename.endswith(("/", "\\"))
    return not (stat.S_ISLNK(mode) or (is_folder and not info.file_size))


def _name_of(info: zipfile.ZipInfo) -> str:
    """A name that is not marked as UTF-8 is in code page 437, but macOS and Info-ZIP write UTF-8 all the same."""
    name = info.orig_filename
    if not (info.flag_bits & _UTF8 or (name.isascii() and not info.extra)):
        stored, extra = name.encode("cp437"), info.extra
        while len(extra) >= 4:
            kind, size = struct.unpack_from("<HH", extra)
            if kind == _UNICODE_PATH and size > 5 and extra[5:9] == zlib.crc32(stored).to_bytes(4, "little"):
                stored = extra[9 : 4 + size]
            extra = extra[4 + size :]
        name = decoded if (decoded := stored.decode(errors="ignore")).encode() == stored else name
    return name if info.create_system == _UNIX else name.replace("\\", "/")
