"""The input of a scan as the engine sees it: parts, spans of them, and a reader for spans."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

BLOCK_BYTES = 8192
END = 1 << 62  # the end mark of a streamed part, whose length is unknown until it has been read


class Span(NamedTuple):
    """A byte range of one part. It stands for the records whose first byte it holds."""

    part: int
    start: int
    stop: int


class Part(NamedTuple):
    """One file. Its blocks are `block` bytes each, from `origin` on; a streamed part has no blocks."""

    path: str
    size: int
    origin: int = 0
    block: int = 0

    @property
    def streamed(self) -> bool:
        return not self.block


class Words(Protocol):
    """Numbers that workers share, 0 at first."""

    def load(self, index: int) -> int: ...
    def store(self, index: int, value: int) -> None: ...


class Reader:
    """One worker's access to the input. It has one part open at a time."""

    def read(self, span: Span, batch_bytes: int | None) -> Iterator[tuple[int, Any]]:
        """Yield (stop, batch or None): the batch completes the input from the previous stop up to this one.

        The last stop is span.stop. In a streamed part, where a span must start at a stop, it is the next record's
        offset or END.
        """
        raise NotImplementedError

    def stored_offset(self) -> int:
        """How far into the open streamed part's stored bytes the reading has got."""
        return 0

    def advise(self, span: Span) -> None:
        """These bytes will probably be read next."""

    def close(self) -> None:
        pass


class Plan:
    """Everything a worker must be told to read any span. It pickles, and holds nothing open."""

    parts: Sequence[Part]
    overhangs = False  # whether a span's last record may reach beyond it
    memo_words = 0  # how many shared words the readers want, to save each other work
    descriptor: int | None = None  # an open file that the workers need; it is passed to them

    def reader(self, memo: Words | None) -> Reader:
        raise NotImplementedError

    def identity(self) -> str:
        """Equal for plans whose blocks are the same places in the same files."""
        raise NotImplementedError

    def spans(self) -> list[Span]:
        """The whole input."""
        whole = (Span(index, part.origin, END if part.streamed else part.size) for index, part in enumerate(self.parts))
        return [span for span in whole if span.start < span.stop]

    def describe(self, span: Span, record: int | None, excerpt: bytes) -> str:
        """Where a failure happened, for a note on the exception."""
        return f"in {self.parts[span.part].path}, bytes {span.start}-{span.stop}"
