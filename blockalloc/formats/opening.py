"""From a file's stored bytes to its content, for any format that may be compressed."""

import codecs

from blockalloc.formats.signatures import HEAD_BYTES
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.codecs import all_codecs, detect_codec

_SPLIT_BYTES = 128 << 10  # a smaller compressed file is not worth decoding in pieces
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE, codecs.BOM_UTF16_BE)


def open_decompressed(buffer: ReadBuffer, whole: bool) -> bytes:
    """Attach `buffer` to the content, and return its first bytes. `whole` says that more than those will be read."""
    stored = buffer.source
    if codec := detect_codec(head := first_bytes(buffer)):
        from blockalloc.io.codecs.decoded import DecompressedSource

        splitting = whole and (stored.live or stored.size > _SPLIT_BYTES)
        buffer.attach(DecompressedSource(stored, codec, splitting, buffer.notices))
        head = first_bytes(buffer)
    return head


def first_bytes(buffer: ReadBuffer) -> bytes:
    """What it begins with. A pipe is waited for only while that might still become a signature or a mark."""
    head = buffer.peek(0, HEAD_BYTES)
    while buffer.source.live and not buffer.at_end:
        marks = [*_BYTE_ORDER_MARKS, *(mark for codec in all_codecs() for mark in codec.signatures)]
        if not any(mark.startswith(head) and mark != head for mark in marks):
            break
        buffer.wait_for(0, len(head) + 1)
        head = buffer.peek(0, HEAD_BYTES)
    return head
