"""The input of a scan as the engine sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from blockalloc.inputs.buffer import ReadBuffer
from blockalloc.inputs.parts import Part
from blockalloc.inputs.readers import Reader

BLOCK_BYTES = 8192


class Span(NamedTuple):
    """A byte range of one part. It stands for the records whose first byte it holds."""

    part: int
    start: int
    stop: int


class Location(NamedTuple):
    """Where in the input something went wrong."""

    span: Span
    record: int | None = None  # the offset of the text record in the function's hands
    excerpt: bytes = b""


class Plan:
    """Everything a worker must be told to read any span. It pickles; only its creator closes it."""

    parts: Sequence[Part]
    block_bytes = BLOCK_BYTES  # the largest of any part's
    overhangs = False  # whether a span's last record may reach beyond it
    looks_back = False  # whether reading a span may mean reading much of what comes before it
    descriptor: int | None = None  # an open file that the workers need; it is passed to them

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        raise NotImplementedError

    def identity(self) -> str:
        """Equal for plans whose blocks are the same places in the same files."""
        raise NotImplementedError

    def spans(self) -> list[Span]:
        """The whole input."""
        return [Span(index, part.origin, part.end) for index, part in enumerate(self.parts) if part.origin < part.end]

    def stored_bytes(self) -> int:
        return sum(part.size for part in self.parts)

    def locate(self, part: int, batch: Any) -> Location:
        """How far a function had got in `batch` when it failed."""
        return Location(Span(part, batch.start, batch.stop))

    def describe(self, location: Location) -> str:
        """The words for a note on an exception."""
        index, start, stop = location.span
        part = self.parts[index]
        return f"in {part.path}, bytes {start}-{stop}" if part.known_bytes(start, stop) else f"in {part.path}"

    def close(self) -> None:
        pass

    # For workers on other hosts, which share no memory and are each sent only what they read.

    def prepasses(self, gaps: list[Span]) -> Iterator[tuple[Span, Callable[[], Mapping[Any, Any]]]]:
        """Work that must come before any of `gaps` can be read, each with the span that it reads."""
        return iter(())

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        """A plan that can read just `spans`, given what all the prepasses returned."""
        raise NotImplementedError
