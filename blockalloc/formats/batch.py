"""What the user's function is given."""

import contextlib
import functools
import io
import marshal
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, NamedTuple, NoReturn, TypeVar, final

from blockalloc.core.notices import Notices
from blockalloc.core.spans import Position

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from blockalloc.formats.pieces import LineFinder

Record_co = TypeVar("Record_co", covariant=True)

_EXCERPT_BYTES = 201  # one more than is shown
_COMPLAINT = re.compile(r"(?:'|\"|not |type |got )(?:Chain|_?Item|Arrow)?Batch\b")


class Column(NamedTuple):
    """One key of some dicts, laid out as in Arrow, but with a byte where that has a bit."""

    name: str
    kind: type | None  # bool, int, float, str or bytes; None if there are no values
    has_lists: bool  # of numbers of that kind
    present: bytes  # for each dict: whether it has anything but None
    offsets: bytes  # of lists, text or bytes
    values: memoryview


class Layout:
    """How one file's bytes divide into records."""

    start = 0  # the offset of the first record
    record_bytes = 0  # by how much each record moves the offset on, unless they are text

    def index_of(self, batch: "Batch[Any]", offset: int) -> int:
        """Where in the batch's buffer an offset lies."""
        return offset - batch.start

    def empty_batch(self, path: str) -> "Batch[Any]":
        return Batch(self, memoryview(b""), path, self.start, {})

    def narrow(self, batch: "Batch[Any]", start: int, stop: int) -> "Batch[Any]":
        narrowed: Batch[Any] = Batch(self, bytes_between(batch, start, stop), batch.path, start, batch._notices)
        narrowed.stop = stop
        narrowed._line = lines_at(batch, [start])[0] if start > batch.start else batch._line
        return narrowed

    def data_of(self, batch: "Batch[Any]", start: int, stop: int) -> bytes:
        """What stands for the record at those offsets in a BadRecord, or in a message."""
        return bytes(bytes_between(batch, start, stop))

    def path_of(self, batch: "Batch[Any]", offset: int) -> str:
        """The file or member that the record there is in."""
        return batch.path

    def move(self, distance: int) -> None:
        """Its batch's offsets have grown by that much. Only a layout that holds its batch's records minds."""

    def records(self, batch: "Batch[Any]") -> Iterator[Any]:
        raise NotImplementedError

    def trace(self, data: bytes) -> tuple[Position | None, bytes]:
        """Behind an exchange: where in the input the record of that `data_of` came from, and what to show of it."""
        return None, data

    def count(self, batch: "Batch[Any]") -> int:
        raise NotImplementedError

    def line_finder(self) -> "LineFinder | None":
        """If its records have lines that can stand for them in a file."""
        return None

    def unparsed(self, batch: "Batch[Any]", checks: bool) -> Iterator[Any]:
        """Its records, but anything may stand for those that have such a line. Bad ones raise only if it `checks`."""
        return iter(batch)

    def terminator(self) -> bytes:
        """What its lines end with when they are saved."""
        return b"\n"

    def count_lines(self, buffer: memoryview) -> int:
        raise NotImplementedError

    def array(self, buffer: memoryview) -> "NDArray[Any]":
        raise AttributeError("only batches of records() and npy() have .array; try np.frombuffer(batch.buffer, dtype)")

    def arrow(self, stretches: Iterable[tuple[int, int]]) -> Any:
        """The rows from each start to each stop."""
        raise AttributeError("only batches of parquet() have .arrow; try pyarrow's readers on batch.open()")

    def take_columns(self, batch: "Batch[Any]", most: int) -> list[Column] | None:
        """In place of its records: up to `most` columns, if it can give those without making the records."""
        return None

    def header(self) -> list[str] | None:
        raise AttributeError("only batches of csv() have .header")

    def sep(self) -> str:
        raise AttributeError("only batches of csv() have .sep")

    def preamble(self) -> bytes:
        """What a parser needs in front of a batch."""
        return b""


@final
class Batch(Generic[Record_co]):
    """Whole records from one file. Iterate over it, or take its bytes at once."""

    __slots__ = ("_data", "_iterator", "_layout", "_line", "_notices", "buffer", "path", "start", "state", "stop")

    buffer: memoryview
    """The records' bytes, read-only and not copied. What you keep of it never changes."""
    path: str
    """The file that it is from, or `<items>`. A member's is its archive's, and then its name."""
    start: int
    """Offset of the first byte in the file, or the decoded stream of a compressed or UTF-16 file; a row; an index.
    In an archive it is a larger number, which also says which member."""
    stop: int
    """Offset just past its last byte or item."""
    state: Any
    """What `init` returned in this worker."""

    def __init__(self, layout: Layout, buffer: memoryview, path: str, start: int, notices: Notices) -> None:
        self._layout = layout
        self._notices = notices
        self.buffer = buffer
        self.path = path
        self.start = start
        self.stop = start + len(buffer)
        self.state = None
        self._line: int | None = None  # of its first record, if it cannot be counted later
        self._data: bytes | None = None
        self._iterator: Iterator[Record_co] | None = None

    def __iter__(self) -> Iterator[Record_co]:
        self._iterator = self._layout.records(self)  # kept so that an error can name the record
        return self._iterator

    @property
    def data(self) -> bytes:
        """The same as `buffer`, as real bytes: copied on first use. Search this; `b"x" in buffer` is always False."""
        if self._data is None:
            self._data = bytes(self.buffer)
        return self._data

    def count(self) -> int:
        """The number of records, counted without the GIL unless `start` divides them."""
        # Checkpoints know this by its name and as a Python function, so it can be neither wrapped nor compiled.
        return self._layout.count(self)

    @property
    def array(self) -> "NDArray[Any]":
        """For records() and npy(): a read-only NumPy view of `buffer`."""
        return self._layout.array(self.buffer)

    @property
    def arrow(self) -> Any:
        """For parquet(): its rows as a pyarrow.Table, for which no Python objects are made."""
        return self._layout.arrow([(self.start, self.stop)])

    @property
    def header(self) -> list[str] | None:
        """For csv(): the column names of this batch's file, or None if it has none."""
        return self._layout.header()

    @property
    def sep(self) -> str:
        """For csv(): the separator of this batch's file, as given or detected."""
        return self._layout.sep()

    def open(self) -> BinaryIO:
        """The batch as a binary file, with a CSV header in front: for pandas, Polars or PyArrow.

        Tell the library a separator or a single-byte encoding that is not its default. UTF-16 and other converted
        text is already UTF-8.
        """
        return io.BytesIO(self._layout.preamble() + self.buffer)

    def __repr__(self) -> str:
        return f"<Batch of {self.path!r}, bytes {self.start}-{self.stop}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Batch cannot leave its process; send list(batch), batch.data or batch.array")


class BatchWithoutBytes(Batch[Any]):  # type: ignore[misc]
    """A batch whose layout holds its records. A subclass's `buffer` says what to use instead."""

    __slots__ = ()

    def __init__(self, layout: Layout, path: str, start: int, stop: int, notices: Notices) -> None:
        self._layout, self._notices, self._line, self._data, self._iterator = layout, notices, None, None, None
        self.path, self.start, self.stop, self.state = path, start, stop, None


def explain_misuse(error: BaseException) -> None:
    """Add the remedy to Python's complaint about a Batch that was taken for a record, or for a list."""
    if type(error) in (TypeError, AttributeError) and _COMPLAINT.search(text := str(error)):
        remedy = "batch.count() is its length" if "len()" in text else "for a function of one record, use each()"
        text = re.sub(r"(?:Chain|_?Item|Arrow)Batch", "Batch", text)
        error.args = (f"{text}. A Batch is many records, to iterate over; {remedy}",)


def record_in_hand(batch: Batch[Any]) -> tuple[int | None, bytes, int | None]:
    """The offset, first bytes and line of the text record that the latest iterator has handed out, as far as known."""
    records: Any = batch._iterator
    if (current := getattr(records, "current", -1)) < 0:
        return None, b"", None
    return batch.start + current, records.excerpt(_EXCERPT_BYTES), lines_at(batch, [batch.start + current])[0]


def was_read_ahead(batch: Batch[Any], error: BaseException) -> bool:
    """Whether the function that raised this holds the latest record as the last of several, any of which may be bad."""
    with contextlib.suppress(Exception):  # it compares the user's values
        records: Any = batch._iterator
        start = batch.start + records.current
        latest, trace = next(iter(narrow_batch(batch, start, start + len(records.record())))), error.__traceback__
        while trace:
            for held in trace.tb_frame.f_locals.values():
                is_several = type(held) in (list, tuple) and len(held) > 1 and type(held[-1]) is type(latest)
                if is_several and held[-1] == latest:
                    return True
            trace = trace.tb_next
    return False


def lines_at(batch: Batch[Any], offsets: list[int]) -> list[int | None]:
    """The line of each of these records, which are in order; None unless the batch's reader numbers lines."""
    lines: list[int | None] = []
    line, at = batch._line, 0
    for offset in offsets:
        line = line and line + batch._layout.count_lines(batch.buffer[at : offset - batch.start + 1]) - 1
        lines.append(line)
        at = offset - batch.start
    return lines


def bytes_between(batch: Batch[Any], start: int, stop: int) -> memoryview:
    return batch.buffer[batch._layout.index_of(batch, start) : batch._layout.index_of(batch, stop)]


def narrow_batch(batch: Batch[Any], start: int, stop: int) -> Batch[Any]:
    """The batch of some of its records."""
    return batch._layout.narrow(batch, start, stop)


def move_batch(batch: Batch[Any], distance: int) -> None:
    batch.start, batch.stop = batch.start + distance, batch.stop + distance
    batch._layout.move(distance)


def layout_of(batch: Batch[Any]) -> Layout:
    return batch._layout


def notices_of(batch: Batch[Any]) -> Notices:
    return batch._notices


def set_first_line(batch: Batch[Any], line: int) -> None:
    batch._line = line


def pack_batch(batch: Batch[Any]) -> bytes:
    """All of a batch but its bytes, for another worker."""
    return marshal.dumps((_dump_layout(batch._layout), batch.path, batch.start, batch.stop, batch._line))


def unpack_batch(packed: bytes, buffer: memoryview, notices: Notices) -> Batch[Any]:
    layout, path, start, stop, line = marshal.loads(packed)
    batch: Batch[Any] = Batch(_load_layout(layout), buffer, path, start, notices)
    batch.stop, batch._line = stop, line
    return batch


@functools.lru_cache(8)
def _dump_layout(layout: Layout) -> bytes:
    import pickle

    return pickle.dumps(layout)


@functools.lru_cache(8)
def _load_layout(pickled: bytes) -> Layout:
    import pickle

    layout: Layout = pickle.loads(pickled)
    return layout
