"""Opening a file as text: byte-order marks, and whether its encoding can be cut at any delimiter."""

import codecs
import functools
from typing import NamedTuple

from blockalloc.core.errors import FormatError
from blockalloc.formats.signatures import refuse_by_signature, refuse_failed_download, refuse_unless_text
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.opening import first_bytes, open_records

_WIDE_MARKS = [  # UTF-32 first: its little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
]


class TextOptions(NamedTuple):
    encoding: str | None
    errors: str
    nuls_expected: bool
    vouched: bool  # it is text, whatever it looks like
    structured: bool  # as for a Format


class Text(NamedTuple):
    start: int  # just past any byte-order mark
    encoding: str  # of the bytes in the buffer: UTF-8 or a single-byte one
    errors: str  # for decoding those
    decoded: bool  # so that it cannot be read at any offset
    converted: str | None  # the file's own encoding, if that is another


def check_errors(errors: str) -> str:
    if not isinstance(errors, str):
        raise TypeError(f"errors must be a str such as 'replace', not {errors!r}")
    try:
        b"\xff".decode("utf-8", errors)
    except (LookupError, TypeError):
        raise ValueError(f"errors={errors!r} is not a way to decode; try 'replace' or 'surrogateescape'") from None
    except UnicodeError:
        pass
    return errors


def check_encoding(encoding: str | None) -> str | None:
    """The encoding's canonical name."""
    if encoding is None:
        return None
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be a str such as 'utf-8', not {encoding!r}")
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise ValueError(f"encoding {encoding!r} is not a known text encoding; try 'utf-8' or 'cp1252'") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


@functools.cache
def charmap(encoding: str) -> str | None:
    """The character for each byte, if `encoding` has one byte to a character and agrees with ASCII."""
    characters = []
    for byte in range(256):
        try:
            character = codecs.getincrementaldecoder(encoding)().decode(bytes([byte]))
        except UnicodeError:
            character = "\ufffe"  # how a charmap says "undefined"
        if len(character) != 1 or (byte < 128 and character != chr(byte)):
            return None
        characters.append(character)
    return "".join(characters)


def open_text(buffer: ReadBuffer, options: TextOptions, whole: bool) -> Text:
    """Move `buffer` from a file's stored bytes to its text. A byte-order mark overrides the encoding.

    `whole` says that more than its first bytes will be read.
    """
    stored, path, encoding = buffer.source, buffer.source.name, options.encoding
    head = open_records(buffer, whole)
    if buffer.source is stored:
        refuse_failed_download(path, head, options.structured, wide=encoding is not None)
    refuse_by_signature(path, head)

    if head.startswith(codecs.BOM_UTF8):
        encoding = "utf-8"
    encoding = next((name for mark, name in _WIDE_MARKS if head.startswith(mark)), encoding)
    if encoding is None and not options.nuls_expected:
        _refuse_unmarked_utf16(path, head[:512])
    if encoding is None and not options.vouched:
        refuse_unless_text(path, head)
    converted, errors = None, options.errors
    if encoding and encoding != "utf-8" and not charmap(encoding):
        from blockalloc.io.codecs.decoded import TranscodedSource

        # A delimiter's bytes may occur inside a character, or mean something else in another shift state.
        buffer.attach(TranscodedSource(buffer.source, encoding, errors))
        head, converted, encoding, errors = first_bytes(buffer), encoding, "utf-8", "surrogatepass"
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    return Text(start, encoding or "utf-8", errors, buffer.source is not stored, converted)


def _refuse_unmarked_utf16(path: str, head: bytes) -> None:
    for name, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if len(high) >= 4 and high.count(0) >= 0.9 * len(high) and low.count(0) <= 0.02 * len(low):
            remedy = f"convert it to UTF-8 or, for lines, CSV or JSONL, pass `encoding={name!r}`"
            raise FormatError(f"{path} looks like UTF-16 with no byte-order mark; {remedy}")
