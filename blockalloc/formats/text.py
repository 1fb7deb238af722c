"""What the text formats share."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from blockalloc.formats.base import Format
from blockalloc.formats.batch import Layout
from blockalloc.formats.boundaries import Boundaries
from blockalloc.formats.delimited import Delimiter
from blockalloc.formats.encodings import Text, open_text
from blockalloc.formats.splitter import Splitter
from blockalloc.formats.textcursor import TextCursor
from blockalloc.formats.transfers import TransferCache, cache_for
from blockalloc.inputs.buffer import ReadBuffer
from blockalloc.inputs.files import InputFile
from blockalloc.inputs.parts import Part, SeekablePart, SequentialPart
from blockalloc.inputs.plan import Span

delimiter_of = functools.lru_cache(Delimiter)


class TextLayout(Layout):
    def __init__(self, start: int, splitter: Splitter, newline: Delimiter, encoding: str | None) -> None:
        self.start = start
        self.splitter = splitter
        self.newline = newline  # what lines are numbered by
        self.encoding = encoding

    def count(self, buffer: memoryview) -> int:
        return self.splitter.count(buffer)

    def count_lines(self, buffer: memoryview) -> int:
        return self.newline.count(buffer)


class TextFormat(Format):
    """A subclass gives `find_layout`, and sets `looks_back` if its automaton can go far without settling."""

    encoding: str | None
    nuls_expected = False
    overhangs = True
    _transfers: TransferCache

    def find_layout(self, buffer: ReadBuffer, text: Text) -> TextLayout:
        raise NotImplementedError

    def inspect(self, buffer: ReadBuffer, block_bytes: int) -> tuple[Part, Layout | None]:
        size, text = buffer.source.size, self._open_text(buffer, whole=False)
        if text.decoded:
            return SequentialPart(buffer.source.name, size), None
        return SeekablePart(buffer.source.name, size, 0, block_bytes), self.find_layout(buffer, text)

    def cursor(self, buffer: ReadBuffer, layout: TextLayout | None, part: int) -> TextCursor:
        layout = layout or self.find_layout(buffer, self._open_text(buffer, whole=True))
        return TextCursor(
            buffer, layout, Boundaries(buffer.source, layout.splitter, layout.start, self._transfers, part)
        )

    def for_scan(self, parts: Mapping[int, Part]) -> Self:
        return self._using(cache_for(parts, shared=self.looks_back))

    def close(self) -> None:
        self._transfers.close()

    def prepasses(
        self, part: int, file: InputFile, layout: TextLayout | None
    ) -> Iterator[tuple[Span, Callable[[], Mapping[Any, Any]]]]:
        from blockalloc.formats.prepass import prepasses

        if layout and self.looks_back:
            yield from prepasses(part, file, layout.splitter, layout.start, self._transfers.segment_bytes)

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        from blockalloc.formats.prepass import cache_for_spans

        return self._using(cache_for_spans(spans, prepassed, self._transfers.segment_bytes))

    def _using(self, transfers: TransferCache) -> Self:
        format = copy.copy(self)
        format._transfers = transfers
        return format

    def _open_text(self, buffer: ReadBuffer, whole: bool) -> Text:
        return open_text(buffer, self.encoding, whole=whole, nuls_expected=self.nuls_expected)
