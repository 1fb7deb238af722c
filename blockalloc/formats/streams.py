"""Inputs that can only be read from their start: compressed files, and text that must be converted to UTF-8."""

import codecs
import sys
import zlib
from collections.abc import Iterator
from typing import Protocol

from blockalloc.errors import FormatError
from blockalloc.formats.inputs import OpenFile
from blockalloc.formats.pages import Pages

_RAW_BYTES = 128 << 10
_MAX_OUTPUT_BYTES = 256 << 10  # for each step, however well the data was compressed


class Stream:
    """A ByteSource over the decoded bytes of a file. Going back means starting again."""

    _chunks: Iterator[bytes]
    _pending: memoryview

    def __init__(self, opened: OpenFile, compression: str | None, encoding: str | None) -> None:
        self._opened = opened
        self._compression = compression
        self._encoding = encoding
        self._restart()

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        if offset < self._position:
            self._restart()
        stop = offset + count
        while self._position < stop:
            if not self._pending:
                chunk = next(self._chunks, None)
                if chunk is None:
                    return True
                self._pending = memoryview(chunk)
            piece, self._pending = self._pending[: stop - self._position], self._pending[stop - self._position :]
            pages.append(piece[max(0, offset - self._position) :])
            self._position += len(piece)
        return False

    def _restart(self) -> None:
        self.raw_position = 0
        self._position = 0
        self._pending = memoryview(b"")
        path = self._opened.file.path
        self._chunks = self._raw_chunks()
        if self._compression:
            self._chunks = _decompress(self._chunks, self._compression, path)
        if self._encoding:
            self._chunks = _transcode(self._chunks, self._encoding, path)

    def _raw_chunks(self) -> Iterator[bytes]:
        while chunk := bytes(self._opened.read(self.raw_position, _RAW_BYTES)):
            self.raw_position += len(chunk)
            yield chunk


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def new_decompressor(compression: str, path: str) -> tuple[_Decompressor, type[Exception]]:
    """A decompressor for one member, and the error it raises for bad data."""
    if compression == "gzip":
        return zlib.decompressobj(zlib.MAX_WBITS | 16), zlib.error
    if compression == "bz2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if compression == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        try:
            from backports import zstd
        except ImportError:
            raise FormatError(f"{path} is compressed with zstd; install blockalloc's `zstd` extra to read it") from None
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}), zstd.ZstdError


def _decompress(chunks: Iterator[bytes], compression: str, path: str) -> Iterator[bytes]:
    """Every member of the file. Not bz2.open or lzma.open, which take a damaged later member for the end."""
    data = b""
    while data or (data := next(chunks, b"")):
        if not (data := data.lstrip(b"\0")):  # members may be padded
            continue
        member, bad_data = new_decompressor(compression, path)
        while not member.eof:
            try:
                output = member.decompress(data, _MAX_OUTPUT_BYTES)
            except bad_data as error:
                raise FormatError(f"{path} is corrupt {compression} data ({error}); fetch it again") from None
            yield output
            data = getattr(member, "unconsumed_tail", b"")  # zlib hands back what the others keep
            if not (output or data or member.eof or (data := next(chunks, b""))):
                raise FormatError(f"{path} is truncated: its last {compression} member is incomplete; fetch it again")
        data = member.unused_data


def _transcode(chunks: Iterator[bytes], encoding: str, path: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    consumed = 0
    try:
        for chunk in chunks:
            consumed += len(chunk)
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        where = f"({error})"
        if isinstance(error, UnicodeDecodeError):
            where = f"at byte {consumed - len(error.object) + error.start}"
        raise FormatError(f"{path} is not valid {encoding} {where}; pass the right `encoding`") from None
