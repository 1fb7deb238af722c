"""WARC (ISO 28500), with Common Crawl's WET and WAT."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import final

from blockalloc.core.errors import FormatError, shown
from blockalloc.formats.archive.heads import whole_records
from blockalloc.formats.archive.http import Headers, payload_of, split_message
from blockalloc.formats.items import ItemFormat, skipping
from blockalloc.formats.signatures import refuse_failed_download, refuse_parquet
from blockalloc.formats.text.cursor import RECORD_LIMIT
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.opening import open_records
from blockalloc.io.window import Window

_MAGIC = b"WARC/"
_HEADER_BYTES = (2048, 64 << 10, 4 << 20)  # that are searched for the end of the headers, in turn
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_NEWLINES = re.compile(rb"[\r\n]*")
_LENGTH = re.compile(rb"\n(?i:content-length)[ \t]*:[ \t]*(\d{1,18})[ \t]*\r?\n")
_STATUS = re.compile(rb"HTTP/[\d.]+ +(\d{3})\b")
_REQUEST = re.compile(rb"[A-Za-z-]+ [^\n]* HTTP/[\d.]+\r?(?:\n|\Z)")


@final
@dataclasses.dataclass(slots=True, repr=False)
class WarcRecord:
    """One record of a WARC, WET or WAT file."""

    type: str
    """Its WARC-Type, such as "response", "request", "warcinfo" or "conversion"."""
    url: str | None
    """Its WARC-Target-URI, if it has one."""
    headers: Mapping[str, str]
    """Its WARC headers. Names ignore case, and the values of one that repeats are joined by commas."""
    status: int | None
    """That of an HTTP response; else None."""
    http_headers: Mapping[str, str]
    """Those of an HTTP response or request; else empty."""
    content: bytes
    """The HTTP payload, with its transfer and content encodings undone; else the record's whole block."""

    def __repr__(self) -> str:
        return f"<WarcRecord {self.type} of {self.url!r}, {len(self.content)} bytes>"


class WarcFormat(ItemFormat):
    options, structured = "warc()", True

    def member_suffix(self) -> str:
        return ".warc"

    def open(self, buffer: ReadBuffer) -> Window:
        stored, head = buffer.source, open_records(buffer, whole=True)
        if not _MAGIC.startswith(head.lstrip(b"\r\n")[: len(_MAGIC)]) or (not head and buffer.source is stored):
            refuse_failed_download(stored.name, head, structured=True, wide=False)
            refuse_parquet(stored.name, head)
            if head:
                remedy = "convert it with `warcio recompress`" if head.startswith(b"filedesc:") else "leave it out"
                raise FormatError(f"{stored.name} is not a WARC file: it begins with {shown(head[:24])}; {remedy}")
        return Window(buffer)

    def runs(self, stream: Window, skip: int) -> Iterator[list[bytes]]:
        return skipping(_split(stream), skip)

    def parse(self, item: bytes) -> WarcRecord:
        headers, start = split_message(item, 0)
        kind, url = headers.value("warc-type"), headers.value("warc-target-uri") or None
        if url and url[0] == "<" and url[-1] == ">":  # as WARC 1.0's grammar had it, and Wget still writes
            url = url[1:-1]
        url = url and url.replace(" ", "%20")
        status = _STATUS.match(item, start) if kind in ("response", "revisit") else None
        if not (status or (kind == "request" and _REQUEST.match(item, start))):
            return WarcRecord(kind, url, headers, None, Headers({}), item[start:])
        http_headers, start = split_message(item, start)
        while status and status[1].startswith(b"1") and (later := _STATUS.match(item, start)):  # as 100 Continue is
            status, (http_headers, start) = later, split_message(item, start)
        is_cut_short = kind == "revisit" or bool(
            headers.value("warc-truncated") or headers.value("warc-segment-number")
        )
        content = payload_of(item[start:], http_headers, is_cut_short)
        return WarcRecord(kind, url, headers, int(status[1]) if status else None, http_headers, content)


def _split(window: Window) -> Iterator[list[bytes]]:
    at = _next_record(window, 0)
    while at is not None:
        window.forget(at)
        records, size = whole_records(window.view(at, 1))
        if records:
            at += size
            yield records
        size = _size_of_record(window, at)
        if len(item := window.copy(at, size)) < size:
            raise _truncated(window, at)
        at = _next_record(window, at + size)  # first, since a wrong length shows only there
        yield [item]


def _next_record(window: Window, start: int) -> int | None:
    at, view = start, window.view(start, 16)
    while view and (newlines := _NEWLINES.match(view).end()):  # type: ignore[union-attr]
        at += newlines
        view = view[newlines:] if len(view) > newlines + len(_MAGIC) else window.view(at, 16)
    if not _MAGIC.startswith(view[: len(_MAGIC)]):
        raise _damaged(window, start, "no record begins where the last one's Content-Length says that it ends")
    return at if view else None


def _size_of_record(window: Window, at: int) -> int:
    for count in _HEADER_BYTES:
        view = window.view(at, count)
        if end := _END_OF_HEADERS.search(view, 0, count):
            if not (length := _LENGTH.search(view, 0, end.end())):
                raise _damaged(window, at, "a record has no Content-Length")
            if int(length[1]) > RECORD_LIMIT:
                raise _damaged(window, at, f"a record exceeds the record limit of {RECORD_LIMIT} bytes")
            return end.end() + int(length[1])
        if len(view) < count:
            raise _truncated(window, at)
    raise _damaged(window, at, f"a record has over {count} bytes of headers, which is the limit")


def _truncated(window: Window, at: int) -> FormatError:
    return FormatError(f"{window.name} is truncated: its record at byte {at} stops short; fetch it again")


def _damaged(window: Window, at: int, cause: str) -> FormatError:
    return FormatError(f"{window.name} is a damaged WARC file: at byte {at}, {cause}; fetch it again")
