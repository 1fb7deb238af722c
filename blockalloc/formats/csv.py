"""CSV files: what comes before the rows, and the rows."""

import re
import time
from collections.abc import Iterator
from typing import Any

from blockalloc.errors import check_int
from blockalloc.formats.batch import Batch
from blockalloc.formats.encodings import Text, charmap, check_encoding
from blockalloc.formats.quoted import Dialect, Rows
from blockalloc.formats.separator import SAMPLE_BYTES, detect_separator
from blockalloc.formats.text import TextFormat, TextLayout, delimiter_of
from blockalloc.formats.textcursor import skip_records
from blockalloc.inputs.buffer import ReadBuffer

_SEP_LINE = re.compile(rb'("?)sep=([\t -!#-~])\1\2*(?:\r\n?|\n|\Z)', re.IGNORECASE)  # as Excel writes it
_ENDS_WITH_BARE_CR = re.compile(rb"[^\r\n]*+\r++(?!\n)")  # of the first line, since later ones may hold a quoted LF

_WHOLE_LINE = re.compile(rb"\n|\r.")
_ROW = rb'(?:(?<![^,;|\t\r\n"])"[^"]*+"|(?<=[^,;|\t\r\n])"|[^"\r\n])*+[\r\n]++'  # by any of the separators
_ONE_ROW, _TWO_ROWS = re.compile(rb"\A(?:%s)" % _ROW), re.compile(rb"\A(?:%s){2}" % _ROW)
_DETECTION_SECONDS = 0.25  # for which a slow pipe's first rows wait for more, so that detection has some to go by


class CsvLayout(TextLayout):
    names: list[str] | None = None
    header_bytes = b""

    def records(self, batch: Batch[Any]) -> Iterator[list[str]]:
        return Rows(self.splitter, batch.buffer, self.encoding, charmap(self.encoding), batch.path, batch.start)

    def header(self) -> list[str] | None:
        return None if self.names is None else list(self.names)

    def preamble(self) -> bytes:
        return self.header_bytes


class CsvFormat(TextFormat):
    looks_back = True  # text without quotes never tells whether it is inside a quoted field

    def __init__(self, sep: str | None, header: bool, encoding: str | None, skip: int) -> None:
        if not isinstance(sep, str | None):
            raise TypeError(f"sep must be a str such as ';', not {sep!r}")
        if sep is not None and (len(sep) != 1 or not sep.isascii() or sep in '"\r\n'):
            raise ValueError(f"sep must be one ASCII character, and not a quote or a newline: {sep!r}")
        if not isinstance(header, bool):
            raise TypeError(f"header must be True or False, not {header!r}; `skip` passes over lines above it")
        self.sep = sep
        self.header = header
        self.encoding = check_encoding(encoding)
        self.skip = check_int("skip", skip, 0)
        self.options = f"csv(sep={sep!r}, header={header}, encoding={self.encoding!r}, skip={self.skip})"

    def find_layout(self, buffer: ReadBuffer, text: Text) -> CsvLayout:
        path, sample = buffer.source.name, _sample(buffer, text.start, _WHOLE_LINE)
        newline = delimiter_of(b"\r" if _ENDS_WITH_BARE_CR.match(sample) else b"\n")
        start = skip_records(buffer, newline, text.start, self.skip)
        declared = _SEP_LINE.match(_sample(buffer, start, _WHOLE_LINE, 512))
        if declared:
            start += declared.end()
        declared = declared or _SEP_LINE.match(sample)
        start = _skip_empty_lines(buffer, start)

        sep = self.sep or (declared[2].decode() if declared else None)
        if sep is None:
            rows = _sample(buffer, start, _TWO_ROWS if self.header else _ONE_ROW, patience=_DETECTION_SECONDS)
            sep = detect_separator(path, rows, self.header, complete=buffer.at_end and buffer.stop == start + len(rows))
        layout = CsvLayout(start, Dialect(ord(sep)), newline, text.encoding)
        if self.header:
            layout.start = skip_records(buffer, layout.splitter, start, 1)
            layout.header_bytes = buffer.peek(start, layout.start - start)
            layout.names = next(layout.records(Batch(layout, memoryview(layout.header_bytes), path, start)), [])
        return layout


def _sample(
    buffer: ReadBuffer, start: int, least: re.Pattern[bytes], size: int = SAMPLE_BYTES, patience: float = 0
) -> bytes:
    """`size` bytes. Of a pipe, fewer will do once they hold the `least`, and `patience` seconds have passed."""
    deadline = time.monotonic() + patience
    while len(sample := buffer.peek(start, size)) < size and not buffer.at_end:
        if time.monotonic() >= deadline and least.search(sample):
            break
        buffer.source.wait()
    return sample


def _skip_empty_lines(buffer: ReadBuffer, start: int) -> int:
    while (text := buffer.peek(start, 4096)).startswith((b"\r", b"\n")):
        start += len(text) - len(text.lstrip(b"\r\n"))
    return start
