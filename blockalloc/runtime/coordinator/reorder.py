"""Puts reports back into input order."""

from collections.abc import Iterator

from blockalloc.core.spans import Gap, Position, Span
from blockalloc.io.scan import Scan
from blockalloc.runtime.messages import Report
from blockalloc.runtime.shared.backpressure import Backpressure


class ReorderBuffer:
    """Holds each report until all before it have been delivered, and only then gives its worker credit for more."""

    _backpressure: Backpressure | None = None

    def __init__(self, scan: Scan, gaps: list[Gap]) -> None:
        self._scan = scan
        self._later = scan.spans_of(gaps)
        self._due = next(self._later, None)
        self._held: dict[tuple[int, int], list[tuple[Report, Backpressure | None]]] = {}
        self._fronts: set[Position] = set()  # where the reports are held that have only the front of a record

    def start_round(self, backpressure: Backpressure) -> None:
        self._backpressure = backpressure
        self._publish_due()

    def due(self) -> tuple[int, int] | None:
        return self._due and self._due[:2]

    def has_reached(self, turn: tuple[int, int]) -> bool:
        return self._due is None or self._due[:2] >= turn

    def accept(self, report: Report, charged: Backpressure | None) -> Iterator[Report]:
        """The reports that are now due. `report` has one span, and was charged to its own round."""
        part, start, stop = report.spans[0]
        is_ahead = self._due and part != self._due.part and self._scan.parts[part].may_run_ahead(start)
        if is_ahead and charged and charged is self._backpressure:
            charged.release_input(report)  # so that only the size of its results holds its worker back
            report = report._replace(input_bytes=0)
        waiting = self._held.setdefault((part, start), [])  # the pieces of one record come in order
        for front in [at for at in self._fronts if (part, start) < at <= (part, stop)]:
            if front[1] < stop or front in (report.begun or ()):  # a later round cut its span just before that record
                waiting += self._held.pop(front)
                self._fronts.remove(front)
        waiting.append((report, charged))
        if start == stop:
            self._fronts.add((part, start))

        while self._due and (waiting := self._held.get(position := self._due[:2], [])):
            report, charged = waiting.pop(0)
            if not waiting:
                del self._held[position]
                self._fronts.discard(position)
            part, start, stop = report.spans[0]
            if start < stop:
                self._due = Span(part, stop, self._due.stop) if stop < self._due.stop else next(self._later, None)
            if charged and charged is self._backpressure:
                charged.release_input(report)
                charged.release_result(report)
            self._publish_due()
            yield report

    def held(self) -> list[Report]:
        """Those that wait for their turn, in order."""
        return [report for position in sorted(self._held) for report, _ in self._held[position]]

    def _publish_due(self) -> None:
        if self._due and self._backpressure:
            self._backpressure.set_due(*self._due[:2])
