"""Compiled: what a window holds: its cells, which of them are finished, and when those leave."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from blockalloc.core.spans import IN_ARCHIVE, Position, member_at
from blockalloc.core.weights import Scale
from blockalloc.steps.cells import (
    BAD,
    FATAL,
    OUTPUT,
    RUN_BYTES,
    Cell,
    Finished,
    Item,
)
from blockalloc.steps.chain import Chain, with_excerpt
from blockalloc.steps.loop import unlike_an_end
from blockalloc.steps.runner import judge
from blockalloc.steps.tally import Rejected

_FRONT_SECONDS = 0.05  # how often the oldest finished records leave
_AGE_SECONDS = 0.5  # and the others, which are kept that long in the hope of longer runs
CELL_BYTES = 2 * RUN_BYTES  # a record's expansions wait once this much of its output is held


class Contents:
    def __init__(self, chain: Chain) -> None:
        self.cells: list[Cell] = []  # in the order in which they came
        self.fatal: Item | None = None  # the earliest bad item that is not to be skipped
        self.seconds = [0.0] * len(chain.steps)
        self.fresh_bytes = 0  # of output, since all the cells were last gone through
        self.has_news = False
        self._chain, self._scale = chain, Scale()
        self._runs: deque[list[Cell]] = deque()  # these two are about to leave
        self._fronts: deque[Cell] = deque()  # which are in `cells` too
        self._next_front = self._next_aging = 0.0

    def output(self, item: Item) -> None:
        """Finish an item that has come out of the last step."""
        item.weight = self._scale.estimate(item.value, CELL_BYTES) + 200  # with what is kept for it here
        item.cell.weight += item.weight
        self.fresh_bytes += item.weight
        self.finish(item, OUTPUT, 0, item.value)

    def finish(self, item: Item, kind: int, step: int, value: Any) -> None:
        item.kind, item.step, item.value, self.has_news = kind, step, value, True
        item.cell.unfinished -= 1

    def fail(self, item: Item, step: int, raised: BaseException, urgent: bool) -> None:
        error, skippable = judge(raised)
        if self._chain.skips and skippable:
            self.finish(item, BAD, step, (error, urgent))
            return
        item.kind, item.step, item.value = FATAL, step, unlike_an_end(error)
        if self.fatal is None or item.position() < self.fatal.position():
            self.fatal = item

    def add_seconds(self, seconds: list[float] | None) -> None:
        for step, spent in enumerate(seconds or ()):
            self.seconds[step] += spent

    def failure(self) -> tuple[Rejected, Position]:
        """The bad record that is not to be skipped, and where the span begins that holds it and has not left."""
        assert self.fatal
        cell = self.fatal.cell
        return with_excerpt(cell.rejected(self.fatal.value, 0, self.fatal.step)), (cell.part, cell.start)

    def positions(self) -> list[Position]:
        """Where each cell that has not left begins."""
        return [(cell.part, cell.start) for run in (self.cells, *self._runs) for cell in run]

    def count_promised(self) -> int:
        """How many items have come out, or may yet."""
        count = 0
        for cell in self.cells:
            item = cell.first
            while item is not None:
                count, item = count + (item.kind <= OUTPUT), item.next
        return count

    def holds(self, position: Position) -> bool:
        return any(cell.part == position[0] and cell.start <= position[1] < cell.stop for cell in self.cells)

    def take_finished(
        self, has_credit: Callable[[Cell], bool], last: bool, in_order: bool, is_quiet: bool, is_gated: bool
    ) -> Finished | None:
        """A run of finished records, if one should leave now. If this is the `last` chance, each leaves in turn.

        Of a record that is unfinished, the front leaves only if it `has_credit`, and is large or has waited. Nothing is
        gained by waiting if the window `is_quiet`, with no call running, or `is_gated`.
        """
        is_due = self.has_news or last or time.monotonic() > self._next_aging
        if is_due and self.cells and not (self._runs or self._fronts):
            now = time.monotonic()
            is_heavy, aged = self.fresh_bytes > RUN_BYTES or is_gated, now > self._next_aging
            if last or is_quiet or is_heavy or now > self._next_front:
                takes_any = last or (in_order and is_quiet)
                self._runs += self._take_runs(
                    (last or is_quiet or is_heavy) and not in_order,
                    aged and not in_order,
                    lambda cell: takes_any or ((cell.weight > RUN_BYTES or (aged and cell.seen)) and has_credit(cell)),
                )
                self._next_front, self.has_news = now + _FRONT_SECONDS, is_gated and bool(self._runs or self._fronts)
                self._next_aging = now + _AGE_SECONDS if aged else self._next_aging
                self.fresh_bytes *= not (is_quiet or is_heavy or aged)
        if self._runs:
            run = self._runs.popleft()
        elif self._fronts:
            run = [self._fronts.popleft()]
            if run[0].is_finished():  # while it waited
                self.cells.remove(run[0])
        else:
            return None
        seconds, self.seconds = self.seconds, [0.0] * len(self.seconds)
        return Finished(self._chain, run, seconds)

    def _take_runs(self, everything: bool, aged: bool, takes_front: Callable[[Cell], bool]) -> list[list[Cell]]:
        """Remove the runs of finished cells that nothing unfinished precedes; `everything` takes all the others too.

        `aged` takes those that were finished when it was last asked. An unfinished cell joins the fronts if
        `takes_front(cell)`. What is left of it later begins a run, so that it follows that front in an ordered scan.
        """
        runs: list[list[Cell]] = []
        kept: list[Cell] = []
        run: list[Cell] = []
        weight = 0

        def end_run() -> None:
            if run and (everything or not kept or any(cell.seen for cell in run)):
                runs.append(run)
            elif run:
                kept.extend(run)
                for cell in run:
                    cell.seen = aged

        for index, cell in enumerate(self.cells):
            if run and (not _follows(run[-1], cell) or weight > RUN_BYTES or cell.progress):
                end_run()
                run, weight = [], 0
            if cell.is_finished():
                run.append(cell)
                weight += cell.weight
                continue
            end_run()
            run, weight = [], 0
            if cell.has_finished_front() and takes_front(cell):
                self._fronts.append(cell)
            cell.seen = cell.seen or (aged and cell.has_finished_front())
            kept.append(cell)
            if not (everything or aged):
                kept += self.cells[index + 1 :]
                break
        end_run()
        self.cells = kept
        return runs


def _follows(previous: Cell, cell: Cell) -> bool:
    """In the same file or member, since each may have its own header."""
    if previous.stop != cell.start or previous.part != cell.part:
        return False
    return cell.offset < IN_ARCHIVE or member_at(previous.offset)[0] == member_at(cell.offset)[0]
