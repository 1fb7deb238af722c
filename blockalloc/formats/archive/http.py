"""HTTP messages as crawlers record them. A WARC record's own headers have the same syntax."""

import io
import re
from collections.abc import Iterator, Mapping

from blockalloc.core.errors import FormatError
from blockalloc.formats.archive.heads import read_head
from blockalloc.formats.items import MalformedItem
from blockalloc.formats.text.cursor import RECORD_LIMIT
from blockalloc.io.codecs import bare, named_codec
from blockalloc.io.codecs.base import Codec
from blockalloc.io.codecs.members import Feed, decode_member

_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\n]*)?\r?\n")
_AFTER_CHUNK = re.compile(rb"\r?\n")
_TRAILERS = re.compile(rb"(?:[\w-]+:[^\n]*\n)*\s*")
_TEXT = re.compile(rb"[^\0-\x08\x0e-\x1f]*")
_SIGNED = {"gzip": "gzip", "x-gzip": "gzip", "zstd": "zstd"}
_UNSUPPORTED = ("compress", "x-compress", "sdch", "dcb", "dcz", "aes128gcm", "exi", "pack200-gzip")
_STEP_BYTES = 1 << 20
_SET_ASIDE = ". Set it aside with `on_error`"


class Headers(Mapping[str, str]):
    """A mapping that ignores case. The values of a name that repeats are joined by commas."""

    __slots__ = ("_fields",)

    def __init__(self, fields: dict[str, tuple[str, str]]) -> None:
        self._fields = fields

    def __getitem__(self, name: str) -> str:
        if not isinstance(name, str) or (field := self._fields.get(name.lower())) is None:
            raise KeyError(name)
        return field[1]

    def value(self, key: str) -> str:
        """That of a name in lower case, or nothing."""
        return field[1] if (field := self._fields.get(key)) else ""

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._fields.values())

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(dict(self._fields.values()))


def split_message(data: bytes, start: int) -> tuple[Headers, int]:
    """The headers of the message that begins there, and where its body does."""
    fields, start = read_head(data, start)
    return Headers(fields), start


def payload_of(body: bytes, headers: Headers, is_cut_short: bool) -> bytes:
    """The body, with its transfer and content encodings undone; as much as there is, if it is known to be cut short.

    Some crawlers undo an encoding and leave its header, so one that the body plainly does not have is passed over.
    """
    encodings = f"{headers.value('content-encoding')},{headers.value('transfer-encoding')}"
    for encoding in reversed(encodings.lower().replace(" ", "").split(",")) if len(encodings) > 1 else ():
        if not body:
            break
        if encoding == "chunked":
            body = _unchunked(body, is_cut_short)
        elif encoding in _UNSUPPORTED:
            raise MalformedItem(f"has a payload in the encoding {encoding!r}, which is not supported", _SET_ASIDE)
        elif codec := _codec_of(encoding, body):
            body = _decompressed(codec, body, is_cut_short)
    return body


def _unchunked(body: bytes, is_cut_short: bool) -> bytes:
    chunks, at = list[bytes](), 0
    while found := _CHUNK_SIZE.match(body, at):
        if not (size := int(found[1], 16)):
            return b"".join(chunks) if chunks or _TRAILERS.fullmatch(body, found.end()) else body
        chunks.append(body[found.end() : found.end() + size])
        if not (ending := _AFTER_CHUNK.match(body, min(found.end() + size, len(body)))):
            break
        at = ending.end()
    if not chunks or (not at and not body.startswith(b"\r\n", body.find(b"\n") - 1)):  # text that begins with a number
        return body
    if is_cut_short:
        return b"".join(chunks)
    raise MalformedItem("has a chunked payload that is broken or stops short", _SET_ASIDE)


def _codec_of(encoding: str, body: bytes) -> Codec | None:
    if encoding in _SIGNED:
        return codec if body.startswith((codec := named_codec(_SIGNED[encoding])).signatures) else None
    if encoding == "deflate":  # RFC 9110 says that it has zlib's header, but some servers leave that out
        return bare.ZLIB if body[0] & 0x8F == 8 and int.from_bytes(body[:2]) % 31 == 0 else bare.DEFLATE
    return bare.BROTLI if encoding == "br" else None


def _decompressed(codec: Codec, body: bytes, is_cut_short: bool) -> bytes:
    feed, output = Feed([body]), io.BytesIO()
    try:
        while not feed.offset or (hasattr(codec, "signatures") and body.startswith(codec.signatures, feed.offset)):
            for piece in filter(None, decode_member(codec, feed, "it", _STEP_BYTES)):
                if output.write(piece) and output.tell() > RECORD_LIMIT:
                    raise MalformedItem(f"has a payload past the record limit of {RECORD_LIMIT} bytes", _SET_ASIDE)
    except FormatError as error:
        if codec in (bare.DEFLATE, bare.BROTLI) and _TEXT.fullmatch(body):  # they have no signature to go by
            return body
        if not is_cut_short:
            raise MalformedItem(f"has a payload that is corrupt or truncated {codec.name}", _SET_ASIDE) from error
    return output.getvalue()
