"""What remains to be done. A claim is not a completion: a scan is over only when the reported spans tile its input."""

import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from blockalloc.core.errors import BlockallocError
from blockalloc.core.spans import Gap, Position, SeekPoints, Span, first_of
from blockalloc.io.scan import Scan
from blockalloc.runtime.messages import Report
from blockalloc.steps.base import Path

_START = operator.attrgetter("start")


class Gaps:
    def __init__(
        self,
        scan: Scan,
        gaps: Iterable[Gap],
        seek_points: SeekPoints | None = None,
        begun: dict[Position, Path] | None = None,
    ) -> None:
        self.begun = dict(begun or {})  # records that expand, of which all before that path has been reported
        self.seek_points = dict(seek_points or {})
        self._scan = scan
        self._spans: dict[int, list[Span]] = {}  # by part, in order
        self._untouched: list[range] = []  # in order
        for gap in sorted(gaps, key=first_of):
            if isinstance(gap, range):
                self._untouched.append(gap)
            else:
                self._spans.setdefault(gap.part, []).append(gap)

    @property
    def done(self) -> bool:
        return not (self._spans or self._untouched)

    def remaining(self) -> list[Gap]:
        return sorted([*self._untouched, *(span for spans in self._spans.values() for span in spans)], key=first_of)

    def is_done(self, part: int) -> bool:
        return part not in self._spans and not any(part in parts for parts in self._untouched)

    def first(self) -> tuple[int, int] | None:
        firsts: list[Gap] = [*(spans[0] for spans in self._spans.values()), *self._untouched[:1]]
        return min(map(first_of, firsts), default=None)

    def holds(self, part: int, offset: int) -> bool:
        if part not in self._spans:
            return not self.is_done(part)
        return any(span.start <= offset < span.stop for span in self._spans[part])

    def fill(self, report: Report) -> None:
        if report.begun:
            self.begun |= report.begun
        for span in report.spans:
            part, start, stop = span
            if start == stop:
                continue
            if self.begun:
                self.begun = {at: path for at, path in self.begun.items() if not (part, start) <= at < (part, stop)}
            gaps = self._spans.get(part) or self._touch(part)
            index = bisect_right(gaps, start, key=_START) - 1
            if index < 0 or stop > gaps[index].stop:
                raise BlockallocError(f"internal error: {span} was reported twice. Please report this bug.")
            gap = gaps[index]
            before = [Span(part, gap.start, start)] if gap.start < start else []
            gaps[index : index + 1] = [*before, Span(part, stop, gap.stop)] if stop < gap.stop else before
            if not gaps:
                del self._spans[part]
            if self.seek_points and not before:
                self.seek_points.pop((part, start), None)
            if report.seek_points and stop < gap.stop and (part, stop) in report.seek_points:
                self.seek_points[part, stop] = report.seek_points[part, stop]

    def _touch(self, part: int) -> list[Span]:
        index = bisect_right(self._untouched, part, key=_START) - 1
        if index < 0 or part not in (parts := self._untouched[index]):
            return []
        self._untouched[index : index + 1] = filter(None, [range(parts.start, part), range(part + 1, parts.stop)])
        return self._spans.setdefault(part, [self._scan.whole(part)])


def cut(scan: Scan, gaps: list[Gap], place: tuple[int, int]) -> tuple[list[Gap], list[Gap]]:
    """What lies before that part and offset, and the rest. The gaps are in order."""
    index, (part, offset) = bisect_left(gaps, place, key=first_of), place
    before, after = gaps[:index], gaps[index:]
    if before and isinstance(parts := before[-1], range) and part in parts:
        before[-1:] = [*filter(None, [range(parts.start, part)]), scan.whole(part)]
        after[:0] = filter(None, [range(part + 1, parts.stop)])
    if before and isinstance(last := before[-1], Span) and last.part == part and offset < last.stop:
        before[-1:] = [last._replace(stop=offset)] if last.start < offset else []
        after.insert(0, last._replace(start=max(offset, last.start)))
    return before, after


def divide(
    scan: Scan, gaps: list[Gap], stretches: Iterable[tuple[tuple[int, int], tuple[int, int]]]
) -> tuple[list[Gap], list[Gap]]:
    """What lies inside any of the stretches, and what lies outside them all."""
    inside: list[Gap] = []
    outside: list[Gap] = []
    for start, stop in sorted(stretches):
        before, gaps = cut(scan, gaps, start)
        within, gaps = cut(scan, gaps, stop)
        outside += before
        inside += within
    return inside, outside + gaps
