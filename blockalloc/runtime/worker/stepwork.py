"""What a worker keeps for a chain: what is known of its records, and the window of one that reads ahead."""

import functools
from typing import TYPE_CHECKING, Any

from blockalloc.core.spans import Position
from blockalloc.runtime.job import Job
from blockalloc.runtime.shared.backpressure import Credit
from blockalloc.steps.base import Path
from blockalloc.steps.chain import History, Paused, Slice
from blockalloc.steps.chainbatch import ChainBatch, ChainLayout
from blockalloc.steps.runner import Watch
from blockalloc.steps.tally import Poison

if TYPE_CHECKING:
    from blockalloc.steps.cells import Cell
    from blockalloc.steps.window import Window


class StepWork:
    def __init__(self, job: Job, worker: int) -> None:
        assert job.chain
        self.chain = job.chain
        self.window: Window | None = None
        self._workers = job.permits.workers if job.permits else 1
        if job.chain.reads_ahead:
            from blockalloc.steps import window

            permit = functools.partial(job.permits.ask, worker) if job.permits else None
            self.window = window.Window(job.chain, job.scan.unit, job.timeout, permit)
        self.begin({}, {}, None)

    def begin(
        self, poison: dict[Position, list[Poison]], begun: dict[Position, Path], watches: tuple[Watch, Watch] | None
    ) -> None:
        """Start a round or a task, with nothing in hand."""
        self._poison, self._begun = _by_part(poison), _by_part(begun)
        self._paused: dict[int, dict[int, Paused]] = {}
        self._watch = watches[0] if watches else Watch()
        if self.window:
            self.window.reset(watches)

    def slice(self, part: int, batch: Any, explain: bool) -> Slice:
        self._paused = {part: paused for part, paused in self._paused.items() if paused}
        history = History(self._poison.get(part, {}), self._begun.get(part, {}), self._paused.setdefault(part, {}))
        return Slice(self.chain, part, batch, history, self._watch, explain)

    def is_paused_at(self, part: int, offset: int) -> bool:
        """Whether the record there is half done, so that only this worker can go on with it."""
        return offset in self._paused.get(part, ())

    def is_stuck(self) -> bool:
        """Whether this worker must give way to a new one, to be rid of calls that cannot be stopped."""
        if self.window is None or not self.window.has_stuck_calls(self._workers):
            return False
        self.window.forget_abandoned()  # or they would hold up what must be finished first
        return self.window.is_replaceable

    def has_credit(self, credit: Credit | None, cell: "Cell") -> bool:
        """Whether more of an unfinished record may be sent to the caller."""
        return credit is None or credit.has_room() or credit.due() == (cell.part, cell.start)

    def batch_of(self, finished: ChainLayout) -> ChainBatch:
        return ChainBatch(finished)

    def close(self) -> None:
        if self.window:
            self.window.reset()
            self.window.close()


def _by_part(found: dict[Position, Any]) -> dict[int, dict[int, Any]]:
    parts: dict[int, dict[int, Any]] = {}
    for (part, offset), value in found.items():
        parts.setdefault(part, {})[offset] = value
    return parts
