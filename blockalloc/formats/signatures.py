"""Files that are not the text they were opened as: known by their first bytes, their name, or what no text holds."""

import os
import re

from blockalloc.core.errors import FormatError, shown
from blockalloc.io.codecs import all_codecs, compressed_suffixes, detect_codec
from blockalloc.io.opening import HEAD_BYTES

_UNPACK = "unpack it first"
_OWN_LIBRARY = "read it with its own library"
_NOT_TEXT: list[tuple[tuple[bytes, ...], str, str]] = [
    ((b"PAR1\x15",), "a Parquet file", "use blockalloc.parquet()"),
    ((b"ARROW1\x00\x00",), "an Arrow file", _OWN_LIBRARY),
    ((b"Obj\x01",), "an Avro file", _OWN_LIBRARY),
    ((b"SQLite format 3\x00",), "an SQLite database", _OWN_LIBRARY),
    ((b"\x89HDF\r\n",), "an HDF5 file", _OWN_LIBRARY),
    ((b"\x93NUMPY",), "a NumPy .npy file", "use blockalloc.npy()"),
    ((b"\xd0\xcf\x11\xe0",), "an Excel or other Office file", "export it as CSV"),
    ((b"\x80\x04\x95", b"\x80\x05\x95"), "a pickle", _OWN_LIBRARY),
    ((b"%PDF-",), "a PDF document", _OWN_LIBRARY),
    ((b"\x89PNG\r\n", b"\xff\xd8\xff"), "an image", _OWN_LIBRARY),
    ((b"7z\xbc\xaf",), "a 7z archive", _UNPACK),
    ((b"Rar!\x1a\x07",), "a RAR archive", _UNPACK),
    ((b"\x04\x22\x4d\x18",), "compressed with lz4", _UNPACK),
    ((b"\x1f\x9d",), "compressed with compress (.Z)", _UNPACK),
    ((b"LZIP\x01", b"\x5d\x00\x00\x80\x00"), "compressed with lzip or lzma", _UNPACK),
    ((b"\xff\x06\x00\x00sNaPpY", b"\x82SNAPPY\x00"), "compressed with Snappy", _UNPACK),
    ((b"\x37\xa4\x30\xec",), "a zstd dictionary", "leave it out, and unpack the files that need it with `zstd -D`"),
]
_BINARY_SUFFIXES = {
    **dict.fromkeys([".deflate", ".zz", ".zlib"], "compressed with deflate"),
    **dict.fromkeys([".snappy", ".sz"], "compressed with Snappy"),
    ".lzma": "compressed with lzma",
    ".br": "compressed with Brotli",
    ".lz4": "compressed with lz4",
    ".lzo": "compressed with LZO",
    ".orc": "an ORC file",
    ".parquet": "a Parquet file",
}
# Logs hold bells, backspaces, escapes and shifts, and tables the separators from 0x1C on.
_USUAL_BYTES = bytes([*range(7, 16), 27, *range(28, 127), *range(128, 256)])
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:[\w.-]+ .*\n)*?oid sha256:")
_WEB_PAGE = rb"\s*(?:<!--.*?-->\s*)?(?:<!doctype html|<html|<head|(?:<\?xml[^>]*>\s*)?<Error>)"
_REFUSAL = rb"[^\n]{0,150}(?:not found|access denied|forbidden|unauthori[sz]ed)[^\n]{0,150}\s*\Z"
_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")


def refuse_failed_download(path: str, head: bytes, structured: bool, wide: bool) -> None:
    """Refuse a file whose stored bytes, which begin with `head`, are what a failed download leaves.

    A `structured` format cannot be meant to read a web page. Text that may be `wide`, as UTF-16 is, may begin with NUL.
    """
    name = os.path.basename(path).lower()
    packed = name.endswith(tuple(compressed_suffixes()))
    refuse_pointer(path, head)
    if packed and not head:
        what = "is empty, although even an empty compressed file has a header"
    elif packed and len(head) < 300 and re.match(_REFUSAL, head, re.IGNORECASE):
        what = f"holds a server's answer, {shown(head)}"
    elif packed and not wide and _is_broken_signature(head):
        what = f"is named as compressed, but begins with {head[:8]!r}, so it is corrupt or truncated"
    elif head.lstrip()[:1] == b"<" and re.match(_WEB_PAGE, head, re.IGNORECASE | re.DOTALL):
        if not structured and (re.search(r"\.(x?html?|xml)\b", name) or not (packed or name.endswith(_DATA_SUFFIXES))):
            return
        what = "is an HTML page or a server's error message"
    else:
        return
    raise FormatError(f"{path} {what}. Its download has probably failed; fetch it again")


def _is_broken_signature(head: bytes) -> bool:
    signatures = [signature for codec in all_codecs() for signature in codec.signatures]
    return head[0] == 0 or (len(head) > 2 and any(signature.startswith(head) for signature in signatures))


def refuse_pointer(path: str, head: bytes) -> None:
    if _LFS_POINTER.match(head):
        raise FormatError(f"{path} is a Git LFS pointer: its download failed or was left out; run `git lfs pull`")


def refuse_parquet(path: str, head: bytes) -> None:
    if head.startswith(b"PAR1\x15"):
        refuse_by_signature(path, head)


def refuse_by_signature(path: str, head: bytes) -> None:
    """Refuse a file of a known binary kind. `head` is its start, after any decompression."""
    for signatures, what, remedy in _NOT_TEXT:
        if head.startswith(signatures):
            raise FormatError(f"{path} is {what}, not text; {remedy}")
    if re.match(rb"ORC(?:[\x08\x11]|\n\x0b|.{0,12}[\0-\x06])", head, re.DOTALL):
        raise FormatError(f"{path} is an ORC file, not text; {_OWN_LIBRARY}")
    if codec := detect_codec(head):
        raise FormatError(f"{path} holds {codec.name} data inside its compression, not text; {_UNPACK}")


def refuse_unless_text(path: str, head: bytes) -> None:
    """Refuse a file by its control bytes. Text that agrees with ASCII has few, of few kinds; compressed data has 7%."""
    if head.isascii() and not head.translate(None, _USUAL_BYTES):
        return
    squeezed = re.sub(rb"\0+", b"\0", head)  # a log may have a hole
    odd = squeezed.translate(None, _USUAL_BYTES)
    share, kinds, is_utf8 = len(odd) / len(squeezed), len(set(odd) - {0}), _is_utf8(head)
    high_share = sum(byte > 127 for byte in squeezed) / len(squeezed)
    named = _BINARY_SUFFIXES.get(os.path.splitext(path)[1].lower())
    if is_utf8:
        binary = (kinds >= 4 and share >= 0.1) or (odd.strip(b"\0\1") != b"" and share >= 0.3 and len(head) >= 32)
    else:
        binary = (kinds >= 3 and share >= 0.02) or (kinds >= 1 and share >= 0.04 and high_share >= 0.2) or share >= 0.2
    if named and (binary or kinds >= 2 or (odd and head[0] == 0) or not (is_utf8 or _has_lines(head))):
        remedy = (
            _UNPACK if "compressed" in named else "use blockalloc.parquet()" if "Parquet" in named else _OWN_LIBRARY
        )
        raise FormatError(f"{path} is {named}, not text; {remedy}")
    if high_share > 0.3 and not is_utf8 and b"@" in head and not re.search(rb"[\n ]", head) and kinds <= 3:
        raise FormatError(f"{path} looks like EBCDIC; pass its `encoding`, such as 'cp037'")
    if binary:
        raise FormatError(
            f"{path} is not text: it begins with {head[:16]!r}. Unpack it if it is compressed, or read it with "
            "blocks() or records(). If it is text after all, pass its `encoding` or `delimiter`"
        )


def _is_utf8(head: bytes) -> bool:
    try:
        head.decode()
    except UnicodeDecodeError as error:
        return len(head) == HEAD_BYTES and error.start > len(head) - 4  # only cut short
    return True


def _has_lines(head: bytes) -> bool:
    return not head.translate(None, _USUAL_BYTES) and (head.endswith(b"\n") or len(head) == HEAD_BYTES)
