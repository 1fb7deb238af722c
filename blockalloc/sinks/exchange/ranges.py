"""The scan behind an exchange. Each range of keys is a sequential part, whose offsets are bytes of merged entries.

So stealing, recovery and checkpoints are the engine's, as for compressed files.
"""

import copy
import marshal
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from blockalloc.core.errors import FormatError, fault_of
from blockalloc.core.notices import Notices
from blockalloc.core.pickling import Portable, lend_classes
from blockalloc.core.spans import Location, Position, Span, traced_location
from blockalloc.formats.batch import Batch, Column, Layout, bytes_between, explain_misuse, layout_of, record_in_hand
from blockalloc.formats.pieces import LineFinder
from blockalloc.io.buffer import ReadBuffer
from blockalloc.io.parts import SequentialPart
from blockalloc.io.readers import Reader
from blockalloc.io.scan import Scan, Sparse
from blockalloc.io.storage.folder import Folder
from blockalloc.sinks.exchange.columns import columns_in
from blockalloc.sinks.exchange.entries import Entries, EntryLineFinder, group_too_large, origin_in, shown_in
from blockalloc.sinks.exchange.keys import TAG_NAMES
from blockalloc.sinks.exchange.lanes import KeyRange, Lane, Rule, open_merger, within, without_samples
from blockalloc.sinks.exchange.merger import KeyClash, Merger

Heading = tuple[tuple[str, ...] | None, str | None, bytes]  # of an input: its CSV header and separator, its terminator

_SKIP_BYTES = 1 << 20


class Merge(NamedTuple):
    """What a scan of ranges reads."""

    name: str
    folders: Sequence[Folder]
    lanes: Sequence[list[Lane]]
    ranges: Sequence[KeyRange]
    rule: Rule
    classes: Portable  # the copied classes of its records, by their tokens


class MergedBatch:
    """Entries, for a sink that makes no records of them."""

    state: object = None

    def __init__(self, part: int, start: int, stop: int, data: bytes) -> None:
        self.part, self.start, self.stop, self.buffer = part, start, stop, memoryview(data)


class RangeScan(Scan):
    """Its batches are MergedBatches."""

    def __init__(self, first: Scan, merge: Merge) -> None:
        self._first, self.merge = first, merge._replace(lanes=list(map(without_samples, merge.lanes)))
        self.parts = [SequentialPart(f"<{merge.name}>", key_range.size) for key_range in merge.ranges]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_first"}

    @property
    def first(self) -> Scan:
        return self._first

    def open(self, part: int, buffer: ReadBuffer) -> Reader:
        lend_classes(self.merge.classes.value)
        return RangeReader(self, part, buffer.notices)

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        scan, merge, count = copy.copy(self), self.merge, len(self.parts)
        own = {span.part: merge.ranges[span.part] for span in spans}
        lanes = {part: within(merge.lanes[one.lanes], one.lower, one.upper) for part, one in own.items()}
        ranges = {part: one._replace(lanes=part) for part, one in own.items()}
        scan.merge = merge._replace(lanes=Sparse(count, lanes), ranges=Sparse(count, ranges))
        scan.parts = Sparse.of(self.parts, own)
        return scan

    def take_batch(self, part: int, start: int, merger: Merger, size: int, notices: Notices) -> Any:
        """A batch of about `size` bytes of what the merger has next."""
        data = merger.take(size)
        return MergedBatch(part, start, start + len(data), data)

    def describe(self, location: Location) -> str:
        return f"in the records that come out of {self.merge.name}()"

    def annotate(self, error: BaseException, location: Location) -> None:
        if clash := vars(error).pop("_clash", None):
            return note_records(self._first, error, clash)
        if not (location.traced and location.record is not None):
            return error.add_note(self.describe(location))
        self.reword(error, (location.span.part, location.record))
        self._first.annotate(error, location)

    def reword(self, error: BaseException, origin: Position) -> None:
        if (fault := fault_of(error)) and fault.subject == f"<{self.merge.name}>":
            path = self._first.place(*origin)[0]
            fault._replace(subject=path, offset=origin[1], unit=self._first.unit).attach_to(error)


class RangeReader(Reader):
    def __init__(self, scan: RangeScan, part: int, notices: Notices) -> None:
        self._scan, self._part, self._notices, self._range = scan, part, notices, scan.merge.ranges[part]
        self._merger: Merger | None = None
        self._merged = self.stored = 0

    def seek(self, start: int, stop: int, claim_stop: int, ahead_bytes: int) -> None:
        self.offset, self.stop = start, stop

    def read(self, run_bytes: int, batch_bytes: int) -> Any:
        try:
            merger, size = self._at_offset(), min(batch_bytes or run_bytes, run_bytes, self.stop - self.offset)
            batch = (
                None if merger.is_done else self._scan.take_batch(self._part, self.offset, merger, size, self._notices)
            )
            self.exclusive = not merger.is_done
        except KeyClash as clash:
            raise clash_error(*clash.args) from None
        self._merged = self.offset if batch is None else batch.stop
        self.offset = self._merged if self.exclusive else self.stop
        self.stored = max(self.stored, min(self._merged, self._range.size) if self.exclusive else self._range.size)
        return batch

    def recount(self) -> None:
        self.stored = 0

    def close(self) -> None:
        self._merger = None

    def _at_offset(self) -> Merger:
        merge, (lanes, lower, upper, _) = self._scan.merge, self._range
        if self._merger is None or self._merged > self.offset:
            self._merger, self._merged = open_merger(merge.folders, merge.lanes[lanes], lower, upper, merge.rule), 0
        while self._merged < self.offset and not self._merger.is_done:
            self._merged += len(self._merger.take(min(self.offset - self._merged, _SKIP_BYTES)))
        return self._merger


def clash_error(*neighbours: tuple[int, bytes]) -> TypeError:
    """For two entries whose keys Python cannot compare, each with the tag of its type, inverted if `reverse`."""
    ordered = sorted(neighbours, key=lambda neighbour: origin_in(neighbour[1]))
    first, second = (TAG_NAMES[max(tag, tag ^ 0xFF)] for tag, _ in ordered)
    error = TypeError(
        f"the keys of these two records cannot be compared, since one has {first} where the other has {second}; have "
        "the key function give one type"
    )
    vars(error)["_clash"] = [(origin_in(entry), shown_in(entry)[:1000]) for _, entry in ordered]
    return error


def note_records(first: Scan, error: BaseException, records: list[tuple[Position, bytes]]) -> None:
    for origin, data in records:
        first.annotate(error, traced_location(origin, data))


class RecordScan(RangeScan):
    """Its batches are of the user's records."""

    queues_batches = True

    def __init__(self, first: Scan, merge: Merge, layouts: "Sequence[EntryLayout]", group_limit: int) -> None:
        """It has a layout for each part, or one for all. A group may weigh `group_limit` bytes."""
        super().__init__(first, merge)
        self._layouts, self._group_limit = layouts, group_limit

    def take_batch(self, part: int, start: int, merger: Merger, size: int, notices: Notices) -> Batch[Any]:
        chunks = [merger.take(size)]
        while merger.is_inside_group:
            if merger.group_weight > self._group_limit:
                raise group_too_large(merger.next_entry(), self._group_limit)
            chunks.append(merger.take(_SKIP_BYTES, rest_of_group=True))
        return self._batch(part % len(self._layouts), start, memoryview(b"".join(chunks)), notices)

    def excerpt(self, spans: list[Span], prepassed: Mapping[Any, Any]) -> Self:
        scan = super().excerpt(spans, prepassed)
        scan._layouts = Sparse.of(self._layouts, (span.part % len(self._layouts) for span in spans))
        return scan

    def empty_batch(self, part: int = 0) -> Any:
        return self.first.empty_batch()

    def locate(self, part: int, batch: Batch[Any], error: BaseException) -> Location:
        explain_misuse(error)
        if (offset := record_in_hand(batch)[0]) is None:
            return Location(Span(part, batch.start, batch.stop))
        entry = bytes_between(batch, offset, batch.stop)
        return traced_location(origin_in(entry), shown_in(entry))._replace(certain=False)

    def pack(self, batch: Batch[Any]) -> tuple[bytes, memoryview]:
        return marshal.dumps((layout_of(batch).number, batch.start)), batch.buffer  # type: ignore[attr-defined]

    def unpack(self, description: bytes, data: memoryview, notices: Notices) -> Batch[Any]:
        lend_classes(self.merge.classes.value)
        return self._batch(*marshal.loads(description), data, notices)  # type: ignore[call-arg]

    def _batch(self, layout: int, start: int, data: memoryview, notices: Notices) -> Batch[Any]:
        return Batch(self._layouts[layout], data, f"<{self.merge.name}>", start, notices)


class EntryLayout(Layout):
    """Records from inputs that had these headings, the earliest input's first."""

    def __init__(self, number: int, headings: list[Heading], group_bytes: int, group_limit: int, by_name: bool) -> None:
        """Records `by_name` are dicts, so that it does not matter if their headers differ."""
        self.number, self._headings, self._by_name = number, headings, by_name
        self._group_bytes, self._group_limit = group_bytes, group_limit

    def records(self, batch: Batch[Any], parses: bool = True) -> Iterator[Any]:
        entries = Entries(None, batch.buffer, None, None, "strict", batch.path, batch.start)  # type: ignore[arg-type]
        entries.use(self._group_bytes, self._group_limit, parses)
        return entries

    def unparsed(self, batch: Batch[Any], checks: bool) -> Iterator[Any]:
        return self.records(batch, parses=False)

    def take_columns(self, batch: Batch[Any], most: int) -> list[Column] | None:
        return None if self._group_bytes else columns_in(batch.buffer, most)

    def line_finder(self) -> LineFinder:
        return EntryLineFinder()

    def trace(self, data: bytes) -> tuple[Position, bytes]:
        return origin_in(data), shown_in(data)

    def header(self) -> list[str] | None:
        header, sep, _ = self._headings[0]
        if sep is None:
            return super().header()
        if not self._by_name and (other := next((h for h, _, _ in self._headings if h != header), header)) != header:
            raise FormatError(
                f"these rows come from files with different headers, {list(header or ())!r:.200} and "
                f"{list(other or ())!r:.200}, so no one header fits them; read them with dicts=True"
            )
        return None if header is None else list(header)

    def sep(self) -> str:
        return self._headings[0][1] or super().sep()

    def terminator(self) -> bytes:
        first, *others = dict.fromkeys(terminator for _, _, terminator in self._headings)
        if others:
            raise FormatError(
                f"save() cannot put lines that end with {first!r} in one file with those that end with {others[0]!r}; "
                "give them one ending with each()"
            )
        return first
