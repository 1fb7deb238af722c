"""Places in a scan's input. An offset counts whatever its part is measured in: bytes, or items."""

from typing import NamedTuple

END = 1 << 62  # where a sequential part ends, since its length is unknown until it has been read

Position = tuple[int, int]  # a part and an offset
Stretch = tuple[Position, Position]  # from one position up to another, perhaps in a later part
IN_ARCHIVE = 1 << 61  # offsets from here on are a member's number, and then an offset in that member
_FIRST_MEMBERS, _FIRST_BITS, _LATER_BITS = 1 << 16, 44, 32  # so many have 16 TiB each, and 268 million more 4 GiB
_LATER_START = IN_ARCHIVE + (_FIRST_MEMBERS << _FIRST_BITS)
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


def member_start(number: int) -> int:
    if number < _FIRST_MEMBERS:
        return IN_ARCHIVE + (number << _FIRST_BITS)
    return _LATER_START + (number - _FIRST_MEMBERS << _LATER_BITS)


def member_at(offset: int) -> tuple[int, int]:
    """The number of the member that it is in, and the offset there. Outside an archive, 0 and the same offset."""
    if offset < _LATER_START:
        return divmod(offset - IN_ARCHIVE, 1 << _FIRST_BITS) if offset >= IN_ARCHIVE else (0, offset)
    number, offset = divmod(offset - _LATER_START, 1 << _LATER_BITS)
    return _FIRST_MEMBERS + number, offset


class Location(NamedTuple):
    """Where in the input something went wrong."""

    span: Span
    record: int | None = None  # the offset of the record in the function's hands
    excerpt: bytes = b""
    line: int | None = None  # of that record, if it cannot be counted later
    certain: bool = True  # that this record is the cause; else it is only the last that the function had read
    traced: bool = False  # it is in the job's input, although the scan reads an exchange's runs
    path: str = ""  # of its batch or record, if that is known; it may be a member of the part


def traced_location(origin: Position, data: bytes) -> Location:
    """Of a record behind an exchange, which came of the one at `origin`."""
    part, offset = origin
    return Location(Span(part, offset, offset + len(data)), offset, data[:1000], traced=True)
