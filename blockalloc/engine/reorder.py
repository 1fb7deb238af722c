"""Puts reports back into input order."""

from collections import deque
from collections.abc import Iterator

from blockalloc.engine.backpressure import Backpressure
from blockalloc.engine.messages import Report
from blockalloc.inputs.plan import Plan, Span


class ReorderBuffer:
    """Holds each report until all before it have been delivered, and only then gives its worker credit for more."""

    _backpressure: Backpressure

    def __init__(self, plan: Plan, gaps: list[Span]) -> None:
        self._plan = plan
        self._undelivered = deque(gaps)
        self._held: dict[tuple[int, int], tuple[Report, Backpressure]] = {}

    def start_round(self, backpressure: Backpressure) -> None:
        self._backpressure = backpressure
        self._publish_due()

    def has_reached(self, turn: tuple[int, int]) -> bool:
        return not self._undelivered or self._undelivered[0][:2] >= turn

    def accept(self, report: Report) -> Iterator[Report]:
        """The reports that are now due. `report` has one span."""
        part, start, _ = report.spans[0]
        if part != self._undelivered[0].part and self._plan.parts[part].may_run_ahead():
            self._backpressure.release_input(report)  # so that only the size of its results holds its worker back
            report = report._replace(input_bytes=0)
        self._held[part, start] = report, self._backpressure

        while self._undelivered and (held := self._held.pop(self._undelivered[0][:2], None)):
            report, charged = held
            gap = self._undelivered.popleft()
            if report.spans[0].stop < gap.stop:
                self._undelivered.appendleft(Span(gap.part, report.spans[0].stop, gap.stop))
            if charged is self._backpressure:
                charged.release_input(report)
                charged.release_result(report)
            self._publish_due()
            yield report

    def _publish_due(self) -> None:
        if self._undelivered:
            self._backpressure.set_due(*self._undelivered[0][:2])
