"""What the text formats share."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from blockalloc.core.spans import Span
from blockalloc.formats.base import Format
from blockalloc.formats.batch import Batch, Layout
from blockalloc.formats.text.boundaries import Boundaries, SplitterSummariser, Summariser
from blockalloc.formats.text.cursor import TOO_LONG, TextCursor
from blockalloc.formats.text.delimited import Delimiter
from blockalloc.formats.text.encodings import Text, TextOptions, check_errors, open_text
from blockalloc.formats.text.splitter import Splitter
from blockalloc.formats.text.transitions import TransitionCache, cache_for
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.local import InputFile
from blockalloc.io.parts import Part, SeekablePart, SequentialPart

if TYPE_CHECKING:
    from blockalloc.formats.pieces import LineFinder

delimiter_of = functools.lru_cache(Delimiter)


class TextLayout(Layout):
    too_long = TOO_LONG  # the remedy for a record above the limit

    def __init__(self, start: int, splitter: Splitter, newline: Delimiter, encoding: str | None, errors: str) -> None:
        self.start = start
        self.splitter = splitter
        self.newline = newline  # what lines are numbered by
        self.encoding = encoding
        self.errors = errors

    def count(self, batch: Batch[Any]) -> int:
        return self.splitter.count(batch.buffer)

    def count_lines(self, buffer: memoryview) -> int:
        return self.newline.count(buffer)

    def terminator(self) -> bytes:
        return bytes(self.newline.delimiter)

    def empty_starts(self) -> bytes:
        """The bytes with which a line that gives no record may begin."""
        return b""

    def has_records(self, buffer: memoryview) -> bool:
        """Whether those lines give any record. Asked only if they begin with one of the `empty_starts`."""
        return True

    def summariser(self) -> Summariser:
        return SplitterSummariser(self.splitter)

    def cursor(self, buffer: ReadBuffer, cache: TransitionCache, part: int) -> TextCursor:
        return TextCursor(buffer, self, Boundaries(buffer.source, self.summariser(), self.start, cache, part))


class VerbatimLayout(TextLayout):
    """Text whose records are its own lines."""

    def line_finder(self) -> "LineFinder":
        from blockalloc.formats.pieces import LineFinder

        return LineFinder()


class TextFormat(Format):
    """A format of text. A subclass gives `find_layout`, and sets `looks_back` if its state may go far unsettled."""

    encoding: str | None
    nuls_expected = False
    overhangs = True
    _transitions: TransitionCache

    def find_layout(self, buffer: ReadBuffer, text: Text) -> TextLayout:
        raise NotImplementedError

    def expects_control_bytes(self) -> bool:
        """Whether the options vouch for a file that does not look like text."""
        return False

    def preview(self, buffer: ReadBuffer, text: Text) -> None:
        """A chance to look at a file whose layout is left for its worker to find."""

    def set_errors(self, errors: str) -> None:
        self.set_option("errors", check_errors(errors))

    def inspect(self, buffer: ReadBuffer, block_bytes: int) -> tuple[Part, Layout | None]:
        size, text = buffer.source.size, self._open_text(buffer, whole=False)
        if text.decoded:
            self.preview(buffer, text)
            return SequentialPart(buffer.source.name, size), None
        return SeekablePart(buffer.source.name, size, 0, block_bytes), self.find_layout(buffer, text)

    def preview_member(self, buffer: ReadBuffer) -> None:
        self.preview(buffer, self._open_text(buffer, whole=False))

    def cursor(self, buffer: ReadBuffer, layout: TextLayout | None, part: int) -> TextCursor:
        layout = layout or self.find_layout(buffer, self._open_text(buffer, whole=True))
        return layout.cursor(buffer, self._transitions, part)

    def for_scan(self, layouts: Mapping[int, tuple[Part, Any]]) -> Self:
        shared = layouts.items() if self.looks_back else ()
        return self._using(
            cache_for({i: (part.size, len(found.summariser().identity)) for i, (part, found) in shared if found})
        )

    def close(self) -> None:
        self._transitions.close()

    def prepasses(
        self, part: int, file: InputFile, layout: TextLayout | None
    ) -> Iterator[tuple[Span, Callable[[], Mapping[Any, Any]]]]:
        from blockalloc.formats.text.prepass import prepasses

        if layout and self.looks_back:
            yield from prepasses(part, file, layout.summariser(), layout.start, self._transitions.segment_bytes)

    def excerpt(self, spans: list[tuple[Span, Any]], prepassed: Mapping[Any, Any]) -> Self:
        from blockalloc.formats.text.prepass import cache_for_spans

        summarised = [(span, layout.summariser()) for span, layout in spans if layout and self.looks_back]
        return self._using(cache_for_spans(summarised, prepassed, self._transitions.segment_bytes))

    def _using(self, transitions: TransitionCache) -> Self:
        format = copy.copy(self)
        format._transitions = transitions
        return format

    def _open_text(self, buffer: ReadBuffer, whole: bool) -> Text:
        vouched = self.encoding is not None or self.expects_control_bytes()
        return open_text(
            buffer, TextOptions(self.encoding, self.errors, self.nuls_expected, vouched, self.structured), whole
        )
