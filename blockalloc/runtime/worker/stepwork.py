"""What a worker keeps for a chain: what is known of its records, and the window of one that reads ahead."""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from blockalloc.core.spans import Position
from blockalloc.runtime.job import Job
from blockalloc.runtime.shared.backpressure import Credit
from blockalloc.runtime.shared.control import WorkerControl
from blockalloc.steps.base import Path
from blockalloc.steps.chain import History, Paused, Slice
from blockalloc.steps.runner import Watch
from blockalloc.steps.tally import Poison

if TYPE_CHECKING:
    from blockalloc.steps.cells import Cell, Finished
    from blockalloc.steps.window import Window


_FLUSH_SECONDS = 0.25  # without input, after which a list that is short is called all the same
_POLL_SECONDS, _PAUSE_SECONDS = 0.002, 0.02  # of waiting for calls: while permits or input may come, and at most


class Turn(NamedTuple):
    finished: "Finished | None"  # a run for the sink's function
    is_last: bool  # nothing more will be finished
    has_worked: bool


class StepWork:
    def __init__(self, job: Job, worker: int) -> None:
        assert job.chain
        self.chain = job.chain
        self.window: Window | None = None
        self._idle = 0.0  # seconds of waiting since the window was last fed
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
        if self.window is None or not self.window.dispatcher.has_stuck_calls(self._workers):
            return False
        self.window.dispatcher.forget_abandoned()  # or they would hold up what must be finished first
        return self.window.dispatcher.is_replaceable

    def turn(
        self, control: WorkerControl | None, credit: Credit | None, fed: bool, stopped: bool, has_input: bool
    ) -> Turn:
        """Move the window along once, or wait a little if there is nothing to do. On Dask there is no `control`."""
        window, began = self.window, time.perf_counter()
        assert window
        is_held_back = credit is not None and not credit.has_room() and not window.contents.holds(credit.due())
        flush = not has_input or (self._idle > _FLUSH_SECONDS and not is_held_back) or bool(control and control.full)
        aborted, self._idle = bool(control and control.aborted()), self._idle * (not fed)
        with _timed(control):
            moved = not aborted and window.advance(flush)
        is_last = aborted or not (has_input or moved or window.is_working or (window.is_gated and not stopped))
        finished = window.take_finished(lambda cell: not stopped and _has_credit(credit, cell), is_last)
        if not (finished or is_last or fed or moved):
            hopes = window.dispatcher.wants_permits or (has_input and window.intake.wants())
            with _timed(control if window.dispatcher.is_calling else None):
                window.dispatcher.collect(
                    min(_POLL_SECONDS + self._idle / 8, _PAUSE_SECONDS) if hopes else _PAUSE_SECONDS
                )
            self._idle += time.perf_counter() - began
        return Turn(finished, is_last, fed or moved)

    def close(self) -> None:
        if self.window:
            self.window.close()


@contextlib.contextmanager
def _timed(control: WorkerControl | None) -> Iterator[None]:
    """Have the caller time this. Each is also a sign of life, which a call that holds the GIL would stop."""
    if control:
        control.announce(0, 0, 1, True)
    yield
    if control:
        control.announce(0, 0, 0, False)


def _has_credit(credit: Credit | None, cell: "Cell") -> bool:
    """Whether more of an unfinished record may be sent to the caller."""
    return credit is None or credit.has_room() or credit.due() == (cell.part, cell.start)


def _by_part(found: dict[Position, Any]) -> dict[int, dict[int, Any]]:
    parts: dict[int, dict[int, Any]] = {}
    for (part, offset), value in found.items():
        parts.setdefault(part, {})[offset] = value
    return parts
