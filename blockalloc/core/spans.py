"""Places in a scan's input. An offset counts whatever its part is measured in: bytes, or items."""

from typing import NamedTuple

END = 1 << 62  # where a sequential part ends, since its length is unknown until it has been read

Position = tuple[int, int]  # a part and an offset
Stretch = tuple[Position, Position]  # from one position up to another, perhaps in a later part
ANYWHERE: Position = ((1 << 63) - 1, (1 << 63) - 1)  # beyond all others


class Span(NamedTuple):
    """A range of offsets in one part. It stands for the records that begin in it."""

    part: int
    start: int
    stop: int


Gap = Span | range  # a range stands for each of those parts, whole; they are sequential, and there may be millions
SeekPoint = tuple[int, ...]  # a decoded offset at which decoding can begin, then what its codec needs for that
SeekPoints = dict[Position, SeekPoint]  # by the start of a gap: a seek point at or before it


def first_of(gap: Gap) -> Position:
    """Where a gap begins."""
    return (gap.start, 0) if isinstance(gap, range) else gap[:2]


class Location(NamedTuple):
    """Where in the input something went wrong."""

    span: Span
    record: int | None = None  # the offset of the record in the function's hands
    excerpt: bytes = b""
    line: int | None = None  # of that record, if it cannot be counted later
    certain: bool = True  # that this record is the cause; else it is only the last that the function had read
    traced: bool = False  # it is in the job's input, although the scan reads an exchange's runs


def traced_location(origin: Position, data: bytes) -> Location:
    """Of a record behind an exchange, which came of the one at `origin`."""
    part, offset = origin
    return Location(Span(part, offset, offset + len(data)), offset, data[:1000], traced=True)
