"""What remains to be done. A claim is not a completion: a scan is over only when the reported spans tile its input."""

import operator
from bisect import bisect_right
from collections.abc import Iterable

from blockalloc.errors import BlockallocError
from blockalloc.inputs.plan import Span

_START = operator.itemgetter(1)


class Gaps:
    def __init__(self, gaps: Iterable[Span]) -> None:
        self._gaps: dict[int, list[Span]] = {}  # by part; the parts and their gaps are in input order
        for gap in sorted(gaps):
            self._gaps.setdefault(gap.part, []).append(gap)

    @property
    def done(self) -> bool:
        return not self._gaps

    def spans(self) -> list[Span]:
        return [gap for gaps in self._gaps.values() for gap in gaps]

    def is_done(self, part: int) -> bool:
        return part not in self._gaps

    def fill(self, spans: Iterable[Span]) -> None:
        for part, start, stop in spans:
            gaps = self._gaps.get(part, [])
            index = bisect_right(gaps, start, key=_START) - 1
            if index < 0 or stop > gaps[index].stop:
                raise BlockallocError(
                    f"internal error: {Span(part, start, stop)} was reported twice. Please report this bug."
                )
            gap = gaps[index]
            before = [Span(part, gap.start, start)] if gap.start < start else []
            gaps[index : index + 1] = [*before, Span(part, stop, gap.stop)] if stop < gap.stop else before
            if not gaps:
                del self._gaps[part]
