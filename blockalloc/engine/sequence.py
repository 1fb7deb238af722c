"""Puts reports back into input order."""

from collections import deque
from collections.abc import Iterator

from blockalloc.engine.board import Board
from blockalloc.engine.messages import Report
from blockalloc.formats.plan import Plan, Span


class Sequence:
    """Holds each report until all before it have been delivered, and only then gives its worker room for more."""

    def __init__(self, plan: Plan, gaps: list[Span]) -> None:
        self._plan = plan
        self._undelivered = deque(gaps)
        self._held: dict[tuple[int, int], tuple[Report, Board, bool]] = {}
        self._board: Board | None = None

    def start_round(self, board: Board) -> None:
        self._board = board
        self._publish_earliest()

    def has_reached(self, turn: tuple[int, int]) -> bool:
        return not self._undelivered or self._undelivered[0][:2] >= turn

    def accept(self, report: Report, board: Board) -> Iterator[Report]:
        """The reports that are now due. `report` has one span."""
        part, start, _ = report.spans[0]
        # A later streamed part cannot be shared out, so its worker is held back only by the size of its results.
        input_released = self._plan.parts[part].streamed and part != self._undelivered[0].part
        if input_released:
            board.release_input(report)
        self._held[part, start] = report, board, input_released

        while self._undelivered and (held := self._held.pop(self._undelivered[0][:2], None)):
            report, board, input_released = held
            gap = self._undelivered.popleft()
            if report.spans[0].stop < gap.stop:
                self._undelivered.appendleft(gap._replace(start=report.spans[0].stop))
            if board is self._board:
                if not input_released:
                    board.release_input(report)
                board.release_result(report)
            self._publish_earliest()
            yield report

    def _publish_earliest(self) -> None:
        if self._board and self._undelivered:
            self._board.wait_for(*self._undelivered[0][:2])
