"""From a pinned input, local or remote, to a byte source, and from a file's stored bytes to its content."""

import codecs
import re
import time

from blockalloc.io.archivesigns import TAR_BLOCK, ArchiveFound, is_archive
from blockalloc.io.buffer import ByteSource, ReadBuffer
from blockalloc.io.codecs import all_codecs, detect_codec
from blockalloc.io.local import InputFile, OpenFile

HEAD_BYTES = 2048

_SPLIT_BYTES = 128 << 10  # a smaller compressed file is not worth decoding in pieces
_NAME_SECONDS = 0.25  # for which a pipe's first bytes may be the name that a tar's header begins with
_PADDED_NAME = re.compile(rb"[^\0]+\0{3,}")
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE, codecs.BOM_UTF16_BE, b"PK\x03\x04")


def open_input(file: InputFile, buffer: ReadBuffer | None = None, verify: bool = True) -> ByteSource:
    """Open an input. A remote one reads through the stream of `buffer`; `verify` is as for OpenFile.reopen."""
    if file.remote is None:
        return OpenFile.reopen(file, verify)
    from blockalloc.io.remote.stream import RemoteSource

    return RemoteSource(file, buffer)


def open_content(buffer: ReadBuffer, whole: bool) -> bytes:
    """Attach `buffer` to the content, and return its first bytes. `whole` says that more than those will be read."""
    stored = buffer.source
    if codec := detect_codec(head := first_bytes(buffer)):
        from blockalloc.io.codecs.decoded import DecompressedSource

        splitting = whole and (stored.live or stored.size > _SPLIT_BYTES)
        buffer.attach(DecompressedSource(stored, codec, splitting, buffer.notices))
        head = first_bytes(buffer)
    return head


def open_records(buffer: ReadBuffer, whole: bool) -> bytes:
    """The same, for a file of records. It raises ArchiveFound for an archive."""
    if is_archive(buffer.source.name, head := open_content(buffer, whole)):
        raise ArchiveFound.of(buffer.source.name)
    return head


def first_bytes(buffer: ReadBuffer, whole_block: bool = False) -> bytes:
    """What it begins with. A pipe is waited for only while that might still become a signature, a mark or a header."""
    head, deadline = buffer.peek(0, HEAD_BYTES), time.monotonic() + _NAME_SECONDS
    while buffer.source.live and not buffer.at_end:
        marks = [*_MARKS, *(mark for codec in all_codecs() for mark in codec.signatures)]
        may_be_name = time.monotonic() < deadline and b"\n" not in head
        may_be_tar = whole_block or (not detect_codec(head) and (may_be_name or _PADDED_NAME.fullmatch(head[:100])))
        may_be_mark = any(mark.startswith(head) and mark != head for mark in marks)
        if not (may_be_mark or (may_be_tar and len(head) < TAR_BLOCK)):
            break
        buffer.source.wait()
        head = buffer.peek(0, HEAD_BYTES)
    return head
