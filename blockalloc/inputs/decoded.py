"""Inputs that can only be read from their start: compressed files, and text that must be converted to UTF-8."""

import codecs
from collections.abc import Iterator

from blockalloc.errors import FormatError
from blockalloc.inputs.buffer import ByteSource
from blockalloc.inputs.codecs.base import Codec
from blockalloc.inputs.pages import Pages

_READ_BYTES = 128 << 10
_MAX_OUTPUT_BYTES = 256 << 10  # for each step, however well the data was compressed


class DecodedSource(ByteSource):
    """The decoded bytes of another source. Going back means starting again."""

    _pieces: Iterator[bytes]
    _pending: memoryview

    def __init__(self, stored: ByteSource, codec: Codec | None, encoding: str | None) -> None:
        self.name = stored.name
        self._stored = stored
        self._codec = codec
        self._encoding = encoding
        self._restart()

    def fill(self, pages: Pages, offset: int, count: int) -> bool:
        if offset < self._offset:
            self._restart()
        stop = offset + count
        while self._offset < stop:
            if not self._pending:
                piece = next(self._pieces, None)
                if piece is None:
                    return True
                self._pending = memoryview(piece)
            taken, self._pending = self._pending[: stop - self._offset], self._pending[stop - self._offset :]
            pages.append(taken[max(0, offset - self._offset) :])
            self._offset += len(taken)
        return False

    def stored_offset(self, offset: int) -> int:
        return self._stored_offset

    def close(self) -> None:
        self._stored.close()

    def _restart(self) -> None:
        self._stored_offset = 0
        self._offset = 0
        self._pending = memoryview(b"")
        self._pieces = self._stored_pieces()
        if self._codec:
            self._pieces = _decompress(self._pieces, self._codec, self.name)
        if self._encoding:
            self._pieces = _transcode(self._pieces, self._encoding, self.name)

    def _stored_pieces(self) -> Iterator[bytes]:
        while piece := bytes(self._stored.read(self._stored_offset, _READ_BYTES)):
            self._stored_offset += len(piece)
            yield piece


def _decompress(pieces: Iterator[bytes], codec: Codec, path: str) -> Iterator[bytes]:
    """Every member of the file. Not bz2.open or lzma.open, which take a damaged later member for the end."""
    data = b""
    while data or (data := next(pieces, b"")):
        if not (data := data.lstrip(b"\0")):  # members may be padded
            continue
        member, bad_data = codec.decompressor(path)
        while not member.eof:
            try:
                output = member.decompress(data, _MAX_OUTPUT_BYTES)
            except bad_data as error:
                raise FormatError(f"{path} is corrupt {codec.name} data ({error}); fetch it again") from None
            yield output
            data = getattr(member, "unconsumed_tail", b"")  # zlib hands back what the others keep
            if not (output or data or member.eof or (data := next(pieces, b""))):
                raise FormatError(f"{path} is truncated: its last {codec.name} member is incomplete; fetch it again")
        data = member.unused_data


def _transcode(pieces: Iterator[bytes], encoding: str, path: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    consumed = 0
    try:
        for piece in pieces:
            consumed += len(piece)
            yield decoder.decode(piece).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        where = f"({error})"
        if isinstance(error, UnicodeDecodeError):
            where = f"at byte {consumed - len(error.object) + error.start}"
        raise FormatError(f"{path} is not valid {encoding} {where}; pass the right `encoding`") from None
