"""A stage's input, as the engine sees it."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

from blockalloc.core.errors import printable
from blockalloc.core.notices import Notices
from blockalloc.core.spans import Gap, Location, Position, Span
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.parts import Part
from blockalloc.io.readers import Reader, buffer_length

BLOCK_BYTES = 8192
AUTOMATIC_BYTES = 1 << 20  # of a batch: it stays in the CPU cache between the read and the function
LINE_COUNT_SECONDS = 10  # a message is not held back for longer than this just to number its line

Item = TypeVar("Item")


class Sparse(Sequence[Item]):
    """For an excerpt: a sequence of which only some items are at hand."""

    def __init__(self, length: int, items: dict[int, Item]) -> None:
        self._length, self._items = length, items

    @classmethod
    def of(cls, whole: Sequence[Item], indexes: Iterable[int]) -> Self:
        return cls(len(whole), {index: whole[index] for index in indexes})

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]


class Scan:
    """Which parts there are, and how to read a span of one. It pickles; only its creator closes it."""

    parts: Sequence[Part]
    block_bytes = BLOCK_BYTES  # the largest of any part's
    overhangs = False  # whether a span's last record may reach beyond it
    looks_back = False  # whether reading a span may mean reading much of what comes before it
    queues_batches = False  # whether it has a part whose reader must hand batches over, for others to share in it
    size_is_known = True
    is_remote = False  # whether some of its bytes take so long to come that they must be asked for ahead of time
    look_back_bytes = 1  # a span that begins at a multiple of this is the cheapest to start on another host
    unit = "byte"  # what its offsets count
    stored_unit = "byte"  # what its sizes, and so progress and statistics, count

    @property
    def first(self) -> "Scan":
        """The scan of the job's input. Only the caller may ask."""
        return self

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        """A reader of one part. Each batch that it gives has a `start` and a `stop`."""
        raise NotImplementedError

    def request(self, buffer: ReadBuffer, span: Span) -> None:
        """For a scan that `is_remote`: a span that can be divided will be read, after those requested before it."""
        raise NotImplementedError

    def identity(self) -> str:
        """A key that is equal for scans whose blocks are the same places in the same files."""
        raise NotImplementedError

    def gaps(self) -> list[Gap]:
        """The whole input, in order."""
        return [span for index in range(len(self.parts)) if (span := self.whole(index)).start < span.stop]

    def whole(self, index: int) -> Span:
        part = self.parts[index]
        return Span(index, part.origin, part.end)

    def spans_of(self, gaps: Iterable[Gap]) -> Iterator[Span]:
        for gap in gaps:
            yield from map(self.whole, gap) if isinstance(gap, range) else [gap]

    def sizes(self) -> Sequence[int]:
        """The size of each part, as stored."""
        return [part.size for part in self.parts]

    def total_bytes(self) -> int:
        return sum(self.sizes())

    def stored_bytes(self, gaps: Iterable[Gap]) -> int:
        sizes, parts = self.sizes(), self.parts
        return sum(
            sum(sizes[gap.start : gap.stop]) if isinstance(gap, range) else parts[gap.part].stored_bytes(*gap[1:])
            for gap in gaps
        )

    def full_run_bytes(self, batch_bytes: int | None, scale: int) -> int:
        """How much a worker reads at a time while calls are cheap."""
        if batch_bytes is None:
            return AUTOMATIC_BYTES * scale
        batch_bytes = min(batch_bytes, 1 << 60)
        # Leave room for the last record to overhang, or every other run would need a second, tiny batch.
        return batch_bytes - min(batch_bytes // 8, BLOCK_BYTES) if self.overhangs else batch_bytes

    def empty_batch(self, part: int = 0) -> Any:
        """A batch of that part with no records, but with its header if it has one."""
        raise NotImplementedError

    def locate(self, part: int, batch: Any, error: BaseException) -> Location:
        """How far a function had got in `batch` when it failed."""
        return Location(Span(part, batch.start, batch.stop))

    def place(self, part: int, offset: int, path: str = "") -> tuple[str, int]:
        """The file or member that a record is in, and its offset there. `path` is its batch's word on that, if any."""
        return self.parts[part].path, offset

    def describe(self, location: Location) -> str:
        """The words for a note on an exception."""
        index, start, stop = location.span
        part = self.parts[index]
        where = f"in {printable(part.path)}"
        return f"{where}, {self.unit}s {start}-{stop}" if part.known_bytes(start, stop) else where

    def annotate(self, error: BaseException, location: Location) -> None:
        error.add_note(self.describe(location))

    def reword(self, error: BaseException, origin: Position) -> None:
        """Behind an exchange: have an error of ours name the input record, rather than a place in the runs."""

    def line_number(self, part: int, offset: int, deadline: float | None = None) -> int | None:
        """The line at an offset; None if there are none, or counting is impossible or would pass the `deadline`."""
        return None

    def notices(self) -> Notices:
        """What was found doubtful before any work."""
        return {}

    def close(self) -> None:
        pass

    def cancel(self) -> None:
        """From another thread: end any read that is waiting for input, by an exception."""

    size_of = staticmethod(buffer_length)  # about how many bytes of input a batch stands for

    # For a scan that `queues_batches`, or has steps.

    def pack(self, batch: Any) -> tuple[bytes, memoryview]:
        """What `unpack` needs to know of a batch, which is never nothing, and its bytes."""
        raise NotImplementedError

    def unpack(self, description: bytes, data: memoryview, notices: Notices) -> Any:
        raise NotImplementedError

    # For a sink that writes files.

    def first_among(self, inodes: Container[tuple[int, int]]) -> tuple[int, int] | None:
        """The device and inode of an input, if one is among these."""
        return None

    def has_nothing_of(self, part: int) -> bool:
        """Whether it is a shard that only touches that part, whose records are all another's."""
        return False

    # For a checkpoint.

    def signature(self) -> dict[str, Any]:
        """Its "format" and its "inputs", as JSON. A checkpoint resumes only a scan that has the same."""
        raise NotImplementedError

    def functions(self) -> dict[str, Any]:
        """Whatever of the user's decides its records."""
        return {}

    def resume(self, stored: list[Span]) -> list[Gap]:
        """The gaps that a checkpoint's stand for."""
        return list(stored)

    # For workers on other hosts, which share no memory and are each sent only what they read.

    def prepasses(self, gaps: list[Gap]) -> Iterator[tuple[Span, Callable[[], Mapping[Any, Any]]]]:
        """Work that must come before any of `gaps` can be read, each with the span that it reads."""
        return iter(())

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        """A scan that can read just `spans`, given what all the prepasses returned."""
        raise NotImplementedError
