"""What remains to be done. A claim is not a completion: a scan is over only when the reported spans tile its input."""

from bisect import bisect_right
from collections.abc import Iterable

from blockalloc.errors import BlockallocError
from blockalloc.formats.plan import END, Span


class Ledger:
    def __init__(self, gaps: Iterable[Span]) -> None:
        self._gaps: dict[int, list[Span]] = {}  # by part; the parts and their gaps are in input order
        for gap in sorted(gaps):
            self._gaps.setdefault(gap.part, []).append(gap)

    @property
    def done(self) -> bool:
        return not self._gaps

    def gaps(self) -> list[Span]:
        return [gap for gaps in self._gaps.values() for gap in gaps]

    def is_done(self, part: int) -> bool:
        return part not in self._gaps

    def mark(self, spans: Iterable[Span]) -> None:
        for span in spans:
            gaps = self._gaps.get(span.part, [])
            index = bisect_right(gaps, (span.part, span.start, END)) - 1
            if index < 0 or span.stop > gaps[index].stop:
                raise BlockallocError(f"internal error: {span} was reported twice. Please report this bug.")
            gap = gaps[index]
            sides = Span(gap.part, gap.start, span.start), Span(gap.part, span.stop, gap.stop)
            gaps[index : index + 1] = [side for side in sides if side.start < side.stop]
            if not gaps:
                del self._gaps[span.part]
