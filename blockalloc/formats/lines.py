"""Text whose records end with a delimiter."""

import os
from collections.abc import Iterator
from typing import Any

from blockalloc.errors import check_int
from blockalloc.formats.batch import Batch
from blockalloc.formats.delimited import Lines
from blockalloc.formats.encodings import Text, charmap, check_encoding
from blockalloc.formats.text import TextFormat, TextLayout, delimiter_of
from blockalloc.formats.textcursor import detect_newline, skip_records
from blockalloc.inputs.buffer import ReadBuffer


class LinesLayout(TextLayout):
    def records(self, batch: Batch[Any]) -> Iterator[bytes | str]:
        characters = charmap(self.encoding) if self.encoding else None
        return Lines(self.splitter, batch.buffer, self.encoding, characters, batch.path, batch.start)


class LinesFormat(TextFormat):
    def __init__(self, delimiter: bytes | str | None, encoding: str | None, skip: int) -> None:
        if not isinstance(delimiter, bytes | str | None):
            raise TypeError(f"delimiter must be bytes or str, not {delimiter!r}")
        if delimiter is not None and not delimiter:
            raise ValueError("delimiter must not be empty; leave it out for ordinary lines")
        self.delimiter = delimiter
        self.nuls_expected = delimiter is not None and 0 in os.fsencode(delimiter)
        self.encoding = check_encoding(encoding)
        self.skip = check_int("skip", skip, 0)
        self.options = f"lines(delimiter={delimiter!r}, encoding={self.encoding!r}, skip={self.skip})"

    def find_layout(self, buffer: ReadBuffer, text: Text) -> LinesLayout:
        delimiter = self.delimiter or detect_newline(buffer, text.start)
        splitter = delimiter_of(delimiter.encode(text.encoding) if isinstance(delimiter, str) else delimiter)
        start = skip_records(buffer, splitter, text.start, self.skip)
        return LinesLayout(start, splitter, splitter, text.encoding if self.encoding else None)
